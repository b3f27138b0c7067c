"""A straight road along the world's x, which the car drives down. Its lidar's y points ahead."""

import json

import numpy as np
import pytest
from PIL import Image

from mmvoxel.data.dataset import MapDataset
from mmvoxel.data.index import Index
from mmvoxel.data.views import lidar_to_pixel, mounted_pose, project
from support import ROOT, python

pytestmark = pytest.mark.needs("nuscenes")
LOCATION = "boston-seaport"
POLE = (110.0, 103.0, 2.0)
EMPTY_LAYERS = (
    "drivable_area road_block walkway stop_line carpark_area traffic_light lane_connector"
)


def _write_map(path):
    nodes, shapes = [], {"polygon": [], "line": []}

    def add(kind, *corners):
        tokens = [f"node{len(nodes) + at}" for at in range(len(corners))]
        nodes.extend(dict(token=token, x=x, y=y) for token, (x, y) in zip(tokens, corners))
        token = f"{kind}{len(shapes[kind])}"
        key = "exterior_node_tokens" if kind == "polygon" else "node_tokens"
        shapes[kind].append({"token": token, key: tokens, "holes": []})
        return {"token": f"of_{token}", f"{kind}_token": token}

    def area(x0, y0, x1, y1):
        return add("polygon", (x0, y0), (x1, y0), (x1, y1), (x0, y1))

    no_dividers = dict(left_lane_divider_segments=[], right_lane_divider_segments=[])
    layers = {
        **{name: [] for name in EMPTY_LAYERS.split()},
        "road_segment": [area(0, 96, 100, 106)],
        "lane": [{**area(100, 96, 200, 106), **no_dividers}],
        "ped_crossing": [area(110, 96, 112, 106), area(112, 96, 114, 106)],
        "road_divider": [add("line", (0, 102), (200, 102))],
        "lane_divider": [{**add("line", (0, 99), (105, 99)), "lane_divider_segments": []}],
    }
    rest = dict(version="1.3", canvas_edge=[200, 200], arcline_path_3={}, connectivity={})
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({**layers, **shapes, "node": nodes, **rest}))


def _add_scene(tables, root, name):
    """Five sweeps a metre apart, of which the first and last are key frames. Each sees one pole."""
    tables["scene"].append(dict(token=name, name=name, log_token="log"))
    for step in range(5):
        token, x, time = f"{name}_{step}", 96.0 + step, 50_000 * step
        is_key, pose = step % 4 == 0, dict(rotation=[1, 0, 0, 0], translation=[x, 100, 0])
        file = f"{'samples' if is_key else 'sweeps'}/LIDAR_TOP/{token}.pcd.bin"
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        np.float32([100 - POLE[1], POLE[0] - x, 0, 9, 0]).tofile(root / file)
        tables["ego_pose"].append(dict(token=token, **pose))
        tables["sample"] += [dict(token=token, timestamp=time, scene_token=name)] * is_key
        if is_key:  # the image is taken half a metre earlier
            earlier = dict(rotation=[1, 0, 0, 0], translation=[x - 0.5, 100, 0])
            tables["ego_pose"].append(dict(token=f"{token}_image", **earlier))
            tables["sample_data"].append(
                dict(
                    token=f"{token}_image",
                    sample_token=token,
                    ego_pose_token=f"{token}_image",
                    calibrated_sensor_token="camera",
                    is_key_frame=True,
                    width=80,
                    height=60,
                    filename=f"samples/CAM_FRONT/{token}.jpg",
                )
            )
        tables["sample_data"].append(
            dict(
                token=token,
                sample_token=f"{name}_{4 * bool(step)}",
                ego_pose_token=token,
                calibrated_sensor_token="lidar",
                timestamp=time,
                is_key_frame=is_key,
                filename=file,
                prev=f"{name}_{step - 1}" if step else "",
            )
        )


def _convert(root, *scenes):
    names = "category attribute visibility instance ego_pose scene sample sample_data"
    tables = {name: [] for name in [*names.split(), "sample_annotation"]}
    mounting = dict(rotation=[0.5**0.5, 0, 0, -(0.5**0.5)], translation=[0, 0, 2])
    tables["sensor"] = [dict(token="top", channel="LIDAR_TOP", modality="lidar")]
    tables["calibrated_sensor"] = [dict(token="lidar", sensor_token="top", **mounting)]
    lens = dict(camera_intrinsic=[[50, 0, 40], [0, 50, 30], [0, 0, 1]])
    ahead = dict(rotation=[0.5, -0.5, 0.5, -0.5], translation=[0.5, 0, 1])
    tables["sensor"].append(dict(token="front", channel="CAM_FRONT", modality="camera"))
    tables["calibrated_sensor"].append(dict(token="camera", sensor_token="front", **lens, **ahead))
    tables["log"] = [dict(token="log", location=LOCATION)]
    tables["map"] = [dict(token="map", log_tokens=["log"], filename="maps/mask.png")]
    for scene in scenes:
        _add_scene(tables, root, scene)
    _write_map(root / f"maps/expansion/{LOCATION}.json")
    Image.new("L", (2, 2)).save(root / "maps/mask.png")
    (root / "v1.0-mini").mkdir()
    for name, records in tables.items():
        (root / f"v1.0-mini/{name}.json").write_text(json.dumps(records))
    python(ROOT / "tools/create_data.py", "nuscenes", root, "--out", root / "index", "--workers", 2)
    return root / "index"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """With a scene of mini_train, one of mini_val and one of no split."""
    return _convert(tmp_path_factory.mktemp("nuscenes"), "scene-0061", "scene-0103", "mine")


@pytest.mark.slow
def test_scenes_of_ones_own_are_split_by_name(tmp_path):
    out = _convert(tmp_path, "a", "b")
    assert [Index(out / f"{x}.jsonl")[0].token for x in ("train", "val")] == ["a_0", "b_0"]


def test_key_frames_go_to_the_devkits_splits(converted):
    for split, scene in (("train", "scene-0061"), ("val", "scene-0103"), ("other", "mine")):
        tokens = [sample.token for sample in Index(converted / f"{split}.jsonl")]
        assert tokens == [f"{scene}_0", f"{scene}_4"]


def test_the_polylines_are_in_the_lidars_frame(converted):
    polylines = Index(converted / "val.jsonl")[1].polylines
    boxes = {
        name: sorted([*line.min(0), *line.max(0)] for line in lines)
        for name, lines in polylines.items()
    }
    assert boxes == {
        "divider": [[-2, -30, -2, 30], [1, -30, 1, 5]],
        "ped_crossing": [[-6, 10, 4, 14]],
        "boundary": [[-6, -29.8, -6, 29.8], [4, -29.8, 4, 29.8]],
    }


def test_every_sweep_puts_the_pole_in_one_place(converted):
    points = MapDataset(converted, "val.jsonl", [-15, -30, -5, 15, 30, 3], sweeps=9)[1]["points"]
    np.testing.assert_allclose(points, [[-3, 10, 0, 9, 0.05 * n] for n in range(5)], atol=1e-5)


def test_the_camera_sees_the_pole_from_where_it_was(converted):
    sample = Index(converted / "val.jsonl")[1]
    (camera,) = sample.cameras
    assert (camera.image, camera.size) == ("samples/CAM_FRONT/scene-0103_4.jpg", (80, 60))
    seen = project(np.array([[-3, 10, 0]]), lidar_to_pixel(camera, sample))
    np.testing.assert_allclose(seen, [[25, 25, 10]], atol=1e-5)
    np.testing.assert_allclose(mounted_pose(camera, sample)[:3, 3], [0, 0.5, -1], atol=1e-6)
