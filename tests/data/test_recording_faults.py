"""A recording's faults are refused, and what it holds that nothing reads is named."""

import json
import re
import tracemalloc
import warnings

import numpy as np
import pytest
from PIL import Image

from mmvoxel.data.datasets import custom
from mmvoxel.data.datasets.custom.joining import join_pieces
from mmvoxel.data.index import Index
from recordings import ORIGIN, START, geojson_text, osm_text, pose_at, tum_text, write_recording

CAMERA = {"intrinsics": [[9, 0, 4], [0, 9, 4], [0, 0, 1]], "camera_to_lidar": np.eye(4).tolist()}


@pytest.fixture
def root(tmp_path):
    root = write_recording(tmp_path / "drive")
    (root / "map.geojson").write_text(geojson_text(list))
    return root


def convert(root, **options):
    return Index(custom.convert(root, root.parent / "out", val_share=0, workers=1, **options)[0])


def label_each_frame(root):
    (root / "map.geojson").unlink()
    (root / "polylines").mkdir()
    for path in root.glob("points/*"):
        (root / f"polylines/{path.stem}.json").write_text('{"kerb": [[[0, 1], [5, 1]]]}')


def write_poses(root, pose_of):
    np.savetxt(root / "poses.txt", [pose_of(at)[:3].ravel() for at in range(6)])


def forward_along_z(at):
    return np.eye(4) + at * np.diag([0, 0, 1], 1)


@pytest.mark.parametrize("has_map", [False, True])
@pytest.mark.parametrize(
    "pose_of, cause",
    [
        (forward_along_z, "along their own z.*KITTI.*sensor_to_vehicle"),
        (lambda at: pose_at(at / 10) * [1, -1, 1, 1], "pose 1 mirrors"),
        (lambda at: pose_at(at / 10) * [1, 1, 1, 1000], "move at 10,000 m/s"),
    ],
)
def test_poses_that_are_no_lidars_are_refused_by_every_way_in(
    root, command, pose_of, cause, has_map
):
    if not has_map:
        label_each_frame(root)
    write_poses(root, pose_of)
    with pytest.raises(ValueError, match=cause):
        convert(root)
    status, said = command("inspect", root)
    assert status == 1 and re.search(cause, said)


def test_an_index_with_such_poses_opens_but_is_named(root, command):
    index = convert(root)
    header, *samples = map(json.loads, index.path.read_text().splitlines())
    for at, sweep in enumerate([samples[-1], *samples[-1]["sweeps"]]):
        sweep["pose"] = forward_along_z(-at).tolist()
    index.path.write_text("\n".join(map(json.dumps, [header, *samples])))
    status, said = command("inspect", index.path)
    assert status == 1 and "Problems in 1 of 6" in said and "[poses]" in said


def test_a_parked_vehicles_height_may_drift(root):
    write_poses(root, lambda at: forward_along_z(at / 7))
    assert len(convert(root)) == 6


def test_upside_down_poses_need_no_map_to_be_named(root):
    write_poses(root, lambda at: np.diag([1, -1, -1, 1]) @ pose_at(at / 10))
    with pytest.raises(ValueError, match="do not keep z up"):
        convert(root)
    label_each_frame(root)
    with pytest.warns(UserWarning, match="do not keep z up"):
        convert(root)


def test_a_few_repeated_times_are_dropped_and_rounded_ones_refused(root):
    rows = tum_text(np.arange(80) / 100).splitlines()[1:]
    expected = convert(root)[3].frame.pose
    repeats = [re.sub(r" \S+", " 77", rows[at], count=1) for at in (5, 30, 31, 32)]
    (root / "poses.txt").write_text("\n".join(rows + repeats))
    with pytest.warns(UserWarning, match=r"repeat a time are dropped \(4\)"):
        np.testing.assert_allclose(convert(root)[3].frame.pose, expected, atol=1e-4)
    (root / "poses.txt").write_text("\n".join(row[:12] + row[20:] for row in rows))
    with pytest.raises(ValueError, match="with all their digits"):
        convert(root)


def _add_images(root, *seconds):
    (root / "images/front").mkdir(parents=True)
    for each in seconds:
        Image.new("RGB", (8, 8)).save(root / f"images/front/{START + each:.3f}.png")


@pytest.mark.needs("cv2")
@pytest.mark.parametrize("poses", ["timed", "a line each"])
def test_an_image_is_placed_where_its_camera_was(root, poses):
    (root / "cameras.json").write_text(json.dumps({"front": CAMERA}))
    _add_images(root, -0.04, 0.56)  # beyond both ends
    if poses != "timed":
        write_poses(root, lambda at: pose_at(0.013 + at / 10))
    index = convert(root)
    for sample, seconds in ((index[0], -0.04), (index[5], 0.56)):
        found = sample.frame.pose @ sample.cameras[0].camera_to_lidar
        np.testing.assert_allclose(found, pose_at(seconds), atol=1e-4)
    label_each_frame(root)
    (root / "poses.txt").unlink()
    with pytest.warns(
        UserWarning, match="2 images have times of their own, but there are no poses"
    ):
        convert(root)


def test_what_nothing_reads_is_named(root):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        convert(root)
    _add_images(root, 0)
    (root / "map.osm").touch()
    (root / "Poses.CSV").touch()
    names = [path.stem for path in root.glob("points/*")]
    (root / "poses.json").write_text(
        json.dumps(dict.fromkeys([*names, "stray"], np.eye(4).tolist()))
    )
    with pytest.warns(UserWarning) as caught:
        convert(root)
    said = "\n".join(str(each.message) for each in caught)
    assert "images is not used, as there is no cameras.json" in said
    assert all(f"(1): {name}" in said for name in ("map.osm", "poses.txt", "stray", "Poses.CSV"))


def test_columns_of_the_clouds_that_are_not_read_are_named(root):
    for path in root.glob("points/*"):
        points = np.load(path)
        np.save(path, np.rec.fromarrays([*points.T, points[:, 3]], names="x,y,z,echo,ring"))
    with pytest.warns(UserWarning, match=r"columns are not used.* \(2\): echo, ring$"):
        convert(root)
    with pytest.warns(UserWarning, match=r"columns are not used.* \(1\): ring$"):
        convert(root, columns=["x", "y", "z", "echo"])


def test_a_folder_of_recordings_is_inspected_and_predicted(tmp_path, command, trained):
    for name in "ab":
        write_recording(tmp_path / "drives" / name, frames=1)
    status, said = command("inspect", tmp_path / "drives")
    assert status == 0 and "2 samples" in said
    model, out = (trained.config, trained.checkpoint), tmp_path / "out"
    words = "predict", *model, tmp_path / "drives", "--out-dir", out
    assert "The ground is at z = -1.9, outside -1 to 3" in command(*words)[1]
    assert command(*words, "--cfg-options", "ignore_mismatch=[frame]")[0] == 0
    tokens = [json.loads(x.read_text())["sample_token"] for x in sorted(out.glob("*.json"))]
    assert tokens == [f"{name}/{START}.013000" for name in "ab"]


def test_a_node_with_no_position_is_named(root):
    (root / "map.geojson").unlink()
    text = re.sub(r"id='-13' lat='\S+ lon='[^']+'", "id='-13' lat='0' lon='0'", osm_text())
    (root / "map.osm").write_text(text)
    with pytest.raises(ValueError, match=r"node -13 at \(0, 0\) is over 20 km"):
        convert(root, origin=ORIGIN)
    assert convert(root, origin=ORIGIN, classes=["line_thin"])[0].polylines["line_thin"]


def test_a_lanelet_with_no_tags_has_classes_by_role_and_a_missing_height_is_0(root):
    nodes = "".join(
        f"<node id='{x}{y}'><tag k='local_x' v='{x}'/><tag k='local_y' v='{y}'/>"
        + "<tag k='ele' v='0.5'/>" * bool(x)
        + "</node>"
        for x in (0, 9)
        for y in range(3)
    )
    ways = "".join(f"<way id='{y}'><nd ref='0{y}'/><nd ref='9{y}'/></way>" for y in range(3))
    lanelets = "".join(
        f"<relation id='{y}'><member role='left' ref='{y + 1}'/><member role='right' ref='{y}'/>"
        "<tag k='type' v='lanelet'/></relation>"
        for y in range(2)
    )
    (root / "map.osm").write_text(f"<osm>{nodes}{ways}{lanelets}</osm>")
    (root / "map.geojson").unlink()
    for class_map, counts in [
        (["lane=role:shared", "kerb=role:outer"], {"lane": 1, "kerb": 2}),
        (["lane=role:left"], {"lane": 2}),
        (None, {"role:shared": 1, "role:outer": 2}),
    ]:
        polylines = convert(root, class_map=class_map)[0].polylines
        assert {name: len(lines) for name, lines in polylines.items()} == counts
    assert polylines["role:shared"][0][:, 2].tolist() == [0, 0.5]


@pytest.mark.parametrize("name, text", [("a.xodr", b"<OpenDRIVE/>"), ("a.gpkg", b"SQLite\0\xff")])
def test_another_kind_of_map_gets_the_formats_that_are_read(root, name, text):
    (root / name).write_bytes(text)
    with pytest.raises(ValueError, match="GeoJSON, or Lanelet2"):
        convert(root, map_file=root / name)


def test_lines_that_share_an_end_take_linear_memory():
    lines = [np.array([[0.0, 0], [9, at]]) for at in range(6000)]
    tracemalloc.start()
    found, peak = len(join_pieces(lines)), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == 6000 and peak < 2e7
