import json

import numpy as np
import pytest

from mmvoxel.data.datasets import custom
from mmvoxel.data.index import Index

LINE = [[0.0, 1.0], [5.0, 1.0]]
EAST, NORTH = 500_000, 4_000_000
POSES = "name,x,y,yaw,timestamp\n" + "".join(
    f"{name},{EAST},{NORTH + step},{np.pi / 2},{step / 10}\n"
    for step, name in enumerate(["1", "2", "10"])
)


def feature(name, kind, coordinates):
    return {"properties": {"Class": name}, "geometry": {"type": kind, "coordinates": coordinates}}


def write_map(root, *features):
    (root / "map.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )


@pytest.fixture
def root(tmp_path):
    for folder in ("points", "polylines"):
        (tmp_path / folder).mkdir()
    for name in ("1", "2", "10"):
        (tmp_path / f"points/{name}.csv").write_text("x,y,z\n1,2,3\n")
        (tmp_path / f"polylines/{name}.json").write_text(json.dumps({"kerb $1": [LINE], "a": []}))
    return tmp_path


def test_polylines_for_each_frame_with_own_class_names(root):
    train, val = map(Index, custom.convert(root, root / "out"))
    assert ([each.token for each in train], val[0].token) == (["1", "2"], "10")
    assert (val.classes, val[0].polylines["kerb $1"][0].tolist()) == (["a", "kerb $1"], LINE)


@pytest.mark.parametrize("poses", [POSES, POSES.replace(",", ";").replace(".", ",").upper()])
def test_one_map_is_cut_and_moved_into_each_frame(root, poses):
    (root / "poses.csv").write_text(poses)
    square = (np.array([[[1, 4], [3, 4], [3, 6], [1, 4]]]) + np.array([EAST, NORTH])).tolist()
    long_line = [[EAST - 2, NORTH - 500], [EAST - 2, NORTH + 500]]
    write_map(root, feature("kerb", "LineString", long_line), feature("zebra", "Polygon", square))
    sample = Index(custom.convert(root, root / "out", [-10, -5, 20, 5])[0])[1]
    np.testing.assert_allclose(sample.polylines["kerb"], [[[-10, 2], [20, 2]]], atol=1e-3)
    np.testing.assert_allclose(sample.polylines["zebra"], [[[3, -1], [3, -3], [5, -3], [3, -1]]])
    assert sample.frame.timestamp - sample.sweeps[0].timestamp == 10**8


@pytest.mark.parametrize(
    "file, text, cause",
    [
        ("polylines/2.json", '{"a": [[[1, 2]]]}', r"2\.json, 'a': .* 2 or more vertices"),
        ("polylines/2.json", '{"a": [', r"2\.json is not valid JSON.*column 8"),
        ("polylines/2.json", "[1]", r"2\.json: expected GeoJSON"),
        ("points/3.csv", "1,2,3", r"3\.csv has no polylines"),
        ("points/2.csv", "1,2,3\n4,5,6\n7,8", r"2\.csv: line 3"),
        ("poses.csv", POSES.replace("\n", "\n9")[:-1], "no pose for '1' or any other frame"),
        ("poses.csv", POSES.replace(str(np.pi / 2), "90"), "line 2: .* radians"),
        ("poses.csv", POSES.replace("yaw", "angle"), "needs name, x, y, and yaw"),
        ("map.geojson", "{}", r"needs a poses\.csv"),
    ],
)
def test_bad_input_is_named_and_no_index_is_written(root, file, text, cause):
    (root / file).write_text(text)
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        custom.convert(root, root / "out", classes=["a", "kerb $1"], workers=1)
    assert not (root / "out").exists()


def test_a_map_in_degrees_is_refused(root):
    (root / "poses.csv").write_text(POSES)
    write_map(root, feature("kerb", "LineString", [[8.54, 47.37], [8.55, 47.38]]))
    with pytest.raises(ValueError, match="in degrees"):
        custom.convert(root, root / "out")


def test_other_classes_and_points_are_skipped_and_counted(root, capsys):
    (root / "poses.csv").write_text(POSES)
    line = [[EAST, NORTH], [EAST + 9, NORTH]]
    others = feature("wall", "LineString", line), feature("sign", "Point", line[0])
    write_map(root, feature("kerb", "LineString", line), *others)
    assert list(Index(custom.convert(root, root / "out", classes=["kerb"])[0])[0].polylines) == [
        "kerb"
    ]
    assert "none of the classes: Point (1), wall (1)" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="No line or box has the class 'wal'"):
        custom.convert(root, root / "out", classes=["kerb", "wal"])
    with pytest.raises(ValueError, match=r"no line or box is 'curb'; there are .*kerb \(1\)"):
        custom.convert(root, root / "out", class_map=["edge=curb,wall"])


def test_a_lone_feature_and_numbers_as_strings(root):
    matrix = [list(map(str, row)) for row in np.eye(4)]
    (root / "poses.json").write_text(json.dumps(dict.fromkeys(["1", "2", "10"], matrix)))
    lone = {"type": "Feature", **feature("kerb", "LineString", LINE)}
    (root / "map.geojson").write_text(json.dumps(lone))
    assert Index(custom.convert(root, root / "out")[1])[0].polylines["kerb"][0].tolist() == LINE


def test_a_file_of_notes_named_poses_txt_is_refused(root):
    (root / "poses.txt").write_text("still to be\nworked out\n")
    with pytest.raises(ValueError, match=r"poses\.txt: line 2: 'worked out' is not a row"):
        custom.convert(root, root / "out")
