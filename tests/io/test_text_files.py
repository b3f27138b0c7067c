import contextlib

import numpy as np
import pytest

from mmvoxel import read_points

HEADERS = [
    None,
    ("x", "y", "z", "intensity"),
    ("X", "Y", "Z", "Reflectance"),
    ("//X", "Y", "Z", "Scalar_Intensity"),
    ("x [m]", "y [m]", "z [m]", "I"),
    ('"x"', '"y"', '"z"', '"intensity"'),
]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def as_someone_saves_it(rng, points):
    separator, header = pick(rng, ",", ", ", ";", "\t", " ", "   ", "|"), pick(rng, *HEADERS)
    mark = "." if "," in separator else pick(rng, ".", ",")
    style, ending = pick(rng, "{:.3f}", "{:g}", "{:+.6e}"), pick(rng, "", separator.strip())
    points[0, 0] = 0.125  # which shows that a comma groups no thousands
    rows = [[style.format(value).replace(".", mark) for value in row] for row in points]
    if header:
        order = rng.permutation(4) if header[0] in "xX" else range(4)
        rows = [[row[at] for at in order] for row in [header, *rows]]
    lines = [separator.join(row) + ending for row in rows]
    lines.insert(rng.integers(len(lines) + 1), pick(rng, "", "  ", separator * 3))
    lines = pick(rng, [], ["Scan of the yard"], ["# exported 2024-01-02", ""], ["12"]) + lines
    text = pick(rng, "\n", "\r\n", "\r").join(lines) + pick(rng, "", "\n")
    return text.encode(pick(rng, "utf-8", "utf-8-sig", "utf-16"))


def test_ordinary_variants_give_the_same_points(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "cloud.csv"
    for _ in range(500):
        points = rng.integers(-800, 800, (pick(rng, 1, 2, 12), 4)) / 8
        path.write_bytes(as_someone_saves_it(rng, points))
        np.testing.assert_array_equal(read_points(path), points, repr(path.read_bytes()))


def test_damage_never_raises_anything_but_a_value_error(tmp_path):
    rng, path = np.random.default_rng(1), tmp_path / "cloud.txt"
    for _ in range(400):
        damaged = np.frombuffer(as_someone_saves_it(rng, rng.random((4, 4))), np.uint8).copy()
        damaged[rng.integers(0, len(damaged), 3)] = rng.choice(list(b'\x00\xff\n\r",; x'), 3)
        path.write_bytes(damaged.tobytes())
        with contextlib.suppress(ValueError):
            assert read_points(path).shape[1] >= 3


@pytest.mark.parametrize(
    "text, cause",
    [
        ("x,y,z\n1,2,3\n4,5\n", "line 3: '4,5' has 2 values, but the header has 3"),
        ("1 2 3\n4 five 6\n7 8 9\n", "line 2: 'five' is not a number"),
        ("1 two 3\n4 5 6\n7 8 9\n", "line 1: 'two' is not a number"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 2: .* has 6 values, but the header has 3"),
        ("x;y;z\n1.5;2.5;3.5\n1,234;2;3\n", "line 3: '1,234' is not a number"),
        ("x,y,z\n#DIV/0!,2,3\n4,5,6\n", "line 2: '#DIV/0!' is not a number"),
        ("a,b,c\n1,2,3\n", "no column 'x'.*--columns"),
        ("12,345;678;90\n1,002;77;5\n", "line 1: '12,345' is ambiguous.*thousands"),
        ("0,5;1,25;3,5\n\n0,5;1.234;2,5\n", "line 3: '1.234' is ambiguous"),
        ("1.234,5;1,25;3,5\n0,5;1,5;2,5\n", "line 1: '1.234,5' is not a number.*thousands"),
        ("n px py pz\n1 2.5 3 4\n", "no column 'x'.*'px'.*--columns"),
        ("# a\nx,y,z\n\n1,2,3\n# b, c, d\n,,\n4,5\n", "line 7: '4,5' has 2 values"),
        ("0,1,2\n3,4,5\n", "line 1 may be a row, or a header"),
        ("x,y,z,x,y,z\n1,2,3,4,5,6\n", "two columns are named"),
        ("x (yards),y (yards),z (yards)\n1,2,3\n", "has the unit 'yards'"),
        ("1,2\n3,4\n", "a point has 2 columns"),
        ("some\nprose\nhere\n", "not a row of numbers"),
    ],
)
def test_a_bad_file_names_the_line_and_the_cause(tmp_path, text, cause):
    (tmp_path / "cloud.xyz").write_text(text)
    with pytest.raises(ValueError, match=rf"cloud\.xyz: .*{cause}"):
        read_points(tmp_path / "cloud.xyz")


def test_missing_values_are_nan_and_large_ones_keep_their_digits(tmp_path):
    (tmp_path / "cloud.csv").write_text("id,x,y,z\na,500000.123,2,\nb,nan,5,6\n")
    expected = [[500000.123, 2, np.nan], [np.nan, 5, 6]]
    np.testing.assert_array_equal(read_points(tmp_path / "cloud.csv"), expected)


@pytest.mark.parametrize(
    "text, expected",
    [
        ("id pos_x pos_y pos_z intensity\n7 1 2 3 4\n", [[1, 2, 3, 4]]),
        ("x (mm),y (mm),z (cm),intensity\n1500,2000,30,7\n", [[1.5, 2, 0.3, 7]]),
        ("x,y,z\nft,ft,ft\n10,20,0\n", [[3.048, 6.096, 0]]),
        ("i,x,y,z\n1,1,2,3\n2,4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("i,x,y,z\n9,1,2,3\n2,4,5,6\n", [[1, 2, 3, 9], [4, 5, 6, 2]]),
        ("0,1,2,3\n1.5,2.0,3.0,4.0\n", [[1.5, 2, 3, 4]]),
        (",0,1,2,3\n0,1.5,2.0,3.0,4.0\n", [[1.5, 2, 3, 4]]),
        ("\uff11\uff0e\uff15,2,3\n", [[1.5, 2, 3]]),
        ("12,345;0,678;9,1\n", [[12.345, 0.678, 9.1]]),
        ('"1,5","2,5","3,5"\n', [[1.5, 2.5, 3.5]]),
        (
            f"A{' ' * 40_000}title {'(' * 20_000}\n1 2 3\n{' ' * 40_000}4 5 6\n",
            [[1, 2, 3], [4, 5, 6]],
        ),
        ("1,2,3,\n4,5,6\n7,8,9,, \n\x1a", [[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        ("x, y, z\n\u22121, NA, +3\n", [[-1, np.nan, 3]]),
    ],
    ids=lambda each: repr(each)[:30],
)
def test_headers_and_numbers_as_tools_write_them(tmp_path, text, expected):
    (tmp_path / "cloud.csv").write_bytes(text.encode())
    np.testing.assert_array_equal(read_points(tmp_path / "cloud.csv"), np.float32(expected))


@pytest.mark.parametrize("encoding", ["cp1252", "shift_jis", "utf-16", "utf-32", "utf-8"])
def test_a_title_in_any_encoding(tmp_path, encoding):
    (tmp_path / "cloud.csv").write_bytes("Scan \u00b1 5\u00b0\nx,y,z\n1,2,3\n".encode(encoding))
    assert read_points(tmp_path / "cloud.csv").tolist() == [[1, 2, 3]]
