import contextlib
import io
import os
import struct

import laspy
import numpy as np
import pyarrow
import pytest
from pyarrow import feather

from mmvoxel import read_points
from point_files import chosen_columns, pcd_bytes, ply_bytes, random_records
from support import DATA

ENCODINGS = [
    *(("pcd", name) for name in ("ascii", "binary", "binary_compressed")),
    *(("ply", name) for name in ("ascii", "binary_little_endian", "binary_big_endian")),
    ("npy", None),
    ("feather", None),
]
FAR_POINTS = np.array([[500000.123, 4000000.456, 31.789, 7], [500001.001, 4000002.002, 30.5, 900]])


def encode(records, suffix, encoding):
    if encoding:
        return {"pcd": pcd_bytes, "ply": ply_bytes}[suffix](records, encoding)
    file = io.BytesIO()
    if suffix == "npy":
        np.save(file, records)
    else:
        feather.write_feather(pyarrow.table({x: records[x] for x in records.dtype.names}), file)
    return file.getvalue()


def some_records(count=20):
    return np.rec.fromarrays(np.arange(4.0 * count).reshape(4, -1), names="x,y,z,intensity")


def write_las(path):
    header = laspy.LasHeader(point_format=3)
    header.scales, header.offsets = np.full(3, 0.001), FAR_POINTS[0, :3].round()
    las = laspy.LasData(header)
    las.x, las.y, las.z, las.intensity = *FAR_POINTS.T[:3], FAR_POINTS[:, 3].astype(int)
    las.write(str(path))


@pytest.mark.parametrize("suffix, encoding", ENCODINGS)
def test_any_fields_come_back_by_name(tmp_path, suffix, encoding):
    rng, path = np.random.default_rng(0), tmp_path / f"cloud.{suffix.upper()}"
    for _ in range(40):
        records = random_records(rng, with_arrays=suffix == "pcd")
        path.write_bytes(encode(records, suffix, encoding))
        np.testing.assert_array_equal(read_points(path), chosen_columns(records))
        assert (read_points(path, ["y", "x", "z", "Ring"])[:, 3] == records["ring"]).all()


@pytest.mark.parametrize("suffix, encoding", ENCODINGS)
def test_a_damaged_file_reads_or_gets_a_value_error_that_names_it(tmp_path, suffix, encoding):
    rng, path = np.random.default_rng(1), tmp_path / f"cloud.{suffix}"
    whole = encode(some_records(), suffix, encoding)
    for cut in range(0, len(whole) - 4, 7):
        path.write_bytes(whole[:cut])
        with pytest.raises(ValueError, match=rf"^\S+cloud\.{suffix}: .+$"):
            read_points(path)
    for _ in range(150):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(0, 200, 2)] = rng.choice(list(b"\x00\xff\n -019x"), 2)
        path.write_bytes(damaged.tobytes())
        with contextlib.suppress(ValueError):
            assert read_points(path).shape[1] >= 3


@pytest.mark.parametrize("suffix, encoding", ENCODINGS[:6])
@pytest.mark.parametrize("claim", [b"22", b"4000000000000"])
def test_a_header_that_claims_too_many_points(tmp_path, suffix, encoding, claim):
    path, word = tmp_path / f"cloud.{suffix}", b"POINTS " if suffix == "pcd" else b"vertex "
    path.write_bytes(encode(some_records(), suffix, encoding).replace(word + b"20", word + claim))
    with pytest.raises(ValueError, match=f"{int(claim):,} points, but the (data ends|limit is)"):
        read_points(path)


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_las_keeps_millimetres_and_refuses_a_false_count(tmp_path, suffix):
    path = tmp_path / f"cloud.{suffix}"
    write_las(path)
    np.testing.assert_allclose(read_points(path), FAR_POINTS, rtol=0, atol=1e-6)
    whole = path.read_bytes()
    path.write_bytes(whole[:107] + struct.pack("<I", 9_000_000) + whole[111:])
    with pytest.raises(ValueError, match="9,000,000 points"):
        read_points(path)


@pytest.mark.parametrize("suffix, encoding", ENCODINGS)
def test_large_coordinates_keep_their_precision(tmp_path, suffix, encoding):
    path = tmp_path / f"cloud.{suffix}"
    path.write_bytes(encode(np.rec.fromarrays(FAR_POINTS.T, names="x,y,z,i"), suffix, encoding))
    np.testing.assert_array_equal(read_points(path), FAR_POINTS)


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.bin", "wb") as file:
        file.truncate(9 << 30)
    with pytest.raises(ValueError, match="the limit is 8 GiB"):
        read_points(tmp_path / "huge.bin")


def test_an_array_of_objects_is_not_unpickled(tmp_path):
    np.save(tmp_path / "cloud.npy", np.array([[{}] * 3]))
    with pytest.raises(ValueError, match="holds object"):
        read_points(tmp_path / "cloud.npy")


@pytest.mark.needs("data")
@pytest.mark.parametrize(
    "name, shape",
    [
        ("argoverse1_sweep.ply", (91083, 4)),
        ("ascii_organized.pcd", (8, 4)),
        ("ascii_multi_count.pcd", (8, 4)),
        ("ascii_with_empty_points.pcd", (0, 3)),
        ("ascii_with_underscore.pcd", (213, 3)),
        ("binary_compressed_organized.pcd", (8, 4)),
    ],
)
def test_files_from_other_writers(name, shape):
    assert read_points(DATA / "formats" / name).shape == shape


@pytest.mark.needs("data")
def test_the_three_pcd_encodings_hold_equal_points():
    text, *others = (
        read_points(DATA / f"formats/{name}.pcd")
        for name in ("ascii", "binary", "binary_compressed")
    )
    assert len(text) == 213
    for points in others:
        np.testing.assert_array_equal(points, text)


def test_a_compressed_pcd_whose_data_would_not_shrink(tmp_path):
    points = np.random.default_rng(0).normal(size=(9, 3)).astype("f4")
    header = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS 9\nDATA binary_compressed\n"
    sizes = np.array([points.nbytes] * 2, "<u4")
    (tmp_path / "a.pcd").write_bytes(header.encode() + sizes.tobytes() + points.T.tobytes())
    np.testing.assert_array_equal(read_points(tmp_path / "a.pcd"), points)


def test_a_panic_in_the_laz_library_is_one_line(tmp_path, capfd):
    import laspy

    cloud, path = laspy.create(point_format=1), tmp_path / "old.laz"
    cloud.x = cloud.y = cloud.z = np.arange(500.0)
    cloud.write(path)
    content = bytearray(path.read_bytes())
    content[content.index(b"laszip encoded") + 84] = 0  # no items, which the library divides by
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"old\.laz: .*corrupt"):
        read_points(path)
    os.write(2, b"later")
    assert capfd.readouterr().err == "later"
