"""Recordings as they come: timed poses, maps in degrees and in pieces, and several at once."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

from mmvoxel import MapDataset
from mmvoxel.data.datasets import custom
from mmvoxel.data.datasets.custom.joining import join_pieces
from mmvoxel.data.index import Index
from recordings import (
    ORIGIN,
    SIDES,
    START,
    along_street,
    as_degrees,
    geojson_text,
    osm_text,
    pose_at,
    tum_text,
    write_recording,
)
from support import ROOT
from training_runs import HOST, Command

CLASS_MAP = ["kerb=curbstone", "lane=line_thin"]


def convert(root, **options):
    options = {"class_map": CLASS_MAP, "workers": 1, **options}
    out = (root if hasattr(root, "name") else root[0]).parent / "out"
    return [list(Index(path)) for path in custom.convert(root, out, **options)]


def assert_on_the_street(sample, tolerance=0.003):
    """Four whole lines, which lie where they should when moved by the true pose."""
    pose = pose_at(sample.frame.timestamp * 1e-9 - START)
    for name, sides in zip(("kerb", "lane"), SIDES.values()):
        lines = [line[:, :2] @ pose[:2, :2].T + pose[:2, 3] for line in sample.polylines[name]]
        lefts = sorted((line @ along_street(0, 1) for line in lines), key=np.mean)
        assert len(lefts) == 2
        for found, left in zip(lefts, sides):
            np.testing.assert_allclose(found, left, atol=tolerance)


@pytest.fixture
def root(tmp_path):
    root = write_recording(tmp_path / "drive")
    (root / "map.geojson").write_text(geojson_text(list))
    return root


@pytest.mark.parametrize("name", ["{:.6f}".format, lambda seconds: round(seconds * 1e9)])
def test_poses_are_interpolated_and_a_lanelet2_map_is_joined(tmp_path, name, capsys):
    root = write_recording(tmp_path / "drive", name=name)
    (root / "map.osm").write_text(osm_text())
    train, val = convert(root, origin=ORIGIN, class_map=[*CLASS_MAP, "zebra=crosswalk"])
    assert (len(train), len(val), len(train[4].sweeps), val[0].sweeps) == (5, 1, 4, [])
    for sample in train + val:
        assert_on_the_street(sample)
    (ring,) = train[0].polylines["zebra"]
    np.testing.assert_allclose(np.hypot(*np.diff(ring, axis=0).T), [8, 3, 8, 3], atol=0.01)
    said = capsys.readouterr().out
    assert "virtual (2)" in said and "+115 m from the poses'" in said and "100% of val" in said


def test_a_map_in_each_kind_of_coordinates(root):
    from pyproj import Transformer

    (root / "map.geojson").write_text(geojson_text(as_degrees))
    assert_on_the_street(convert(root, origin=ORIGIN)[0][3])
    for options, cause in [
        ({}, "in degrees, around latitude 48.99.*--origin"),
        ({"origin": ORIGIN[::-1]}, "too far away.*LATITUDE LONGITUDE"),
        ({"projection": "EPSG:4326"}, "a projection to metres"),
    ]:
        with pytest.raises(ValueError, match=cause):
            convert(root, **options)

    utm = Transformer.from_crs(32632, 4326, always_xy=True)
    offset = np.array(utm.transform(*ORIGIN[::-1], direction="INVERSE"))
    (root / "map.geojson").write_text(geojson_text(lambda xy: utm.transform(*(xy + offset))))
    assert_on_the_street(convert(root, origin=ORIGIN, projection="utm")[0][3])

    (root / "autoware.osm").write_text(osm_text(local=True))
    assert_on_the_street(convert(root, map_file=root / "autoware.osm")[0][3])
    (root / "map.geojson").write_text(geojson_text(list))
    with pytest.raises(ValueError, match="for a map or poses in degrees"):
        convert(root, origin=ORIGIN)


def test_gnss_poses_and_a_map_in_degrees_need_no_origin(root):
    rows = [
        [START + at, *as_degrees(pose_at(at)[:2, 3]), 30 + np.degrees(0.1 * at)]
        for at in np.arange(0, 1, 0.05)
    ]
    np.savetxt(root / "poses.csv", rows, "%.10f", ",", header="time,lon,lat,yaw (deg)")
    (root / "map.geojson").write_text(geojson_text(as_degrees))
    assert_on_the_street(convert(root)[0][3])


def test_frames_before_the_poses_or_in_a_dropout_are_skipped_and_counted(tmp_path, capsys):
    root = write_recording(tmp_path / "drive", frames=20)
    (root / "map.geojson").write_text(geojson_text(list))
    (root / "poses.txt").write_text(
        tum_text([*np.arange(0.2, 0.6, 0.05), *np.arange(1.5, 2, 0.05)])
    )
    train, _ = convert(root, val_share=0)
    assert [round(x.frame.timestamp * 1e-9 - START, 1) for x in train[3:5]] == [0.5, 1.5]
    assert "11 frames have no pose and are skipped" in capsys.readouterr().out
    (root / "poses.txt").write_text(tum_text([100, 100.1]))
    with pytest.raises(ValueError, match=r"poses run from 1700000100.000 .* give both one clock"):
        convert(root)


def test_numbered_frames_take_a_line_each_and_a_mounting_moves_them(root):
    for number, path in enumerate(sorted(root.glob("points/*"))):
        path.rename(path.with_name(f"{number:06}.npy"))
    mounting = np.array([[0, -1, 0, 1.5], [1, 0, 0, 0], [0, 0, 1, 2], [0, 0, 0, 1]])
    vehicles = [(pose_at(at / 10) @ np.linalg.inv(mounting))[:3].ravel() for at in range(6)]
    np.savetxt(root / "poses.txt", vehicles)
    (root / "sensor_to_vehicle.json").write_text(json.dumps(mounting.tolist()))
    train, _ = convert(root)
    np.testing.assert_allclose(train[4].frame.pose, pose_at(0.4), atol=1e-6)
    with pytest.warns(UserWarning, match="sweeps is 3, but .* have no earlier sweeps"):
        MapDataset(root.parent / "out", "train.jsonl", [-9, -9, -3, 9, 9, 3], ["kerb"], sweeps=3)

    np.savetxt(root / "poses.txt", vehicles[:4])
    with pytest.raises(ValueError, match="4 poses for 6 frames"):
        convert(root)
    np.savetxt(root / "poses.txt", vehicles * 2)
    with pytest.raises(ValueError, match="12 poses for 6 frames"):
        convert(root)
    (root / "poses.txt").write_text(tum_text(np.arange(12) / 20))
    with pytest.raises(ValueError, match="12 poses for 6 frames"):
        convert(root)
    np.savetxt(root / "poses.txt", vehicles)
    (root / "points/000002.npy").unlink()
    np.testing.assert_allclose(convert(root)[0][3].frame.pose, pose_at(0.4), atol=1e-6)


def test_a_camera_on_the_lidars_clock_gives_its_nearest_image(root):
    camera = {
        "intrinsics": [[9, 0, 4], [0, 9, 4], [0, 0, 1]],
        "camera_to_lidar": np.eye(4).tolist(),
    }
    (root / "cameras.json").write_text(json.dumps({"front": camera}))
    (root / "images/front").mkdir(parents=True)
    for seconds in (0.0, 0.05, 0.1, 0.15):
        Image.new("RGB", (8, 8)).save(root / f"images/front/{START + seconds:.2f}.png")
    images = [sample.cameras[0].image for sample in convert(root)[0][:3]]
    assert images == [f"images/front/{START}.00.png", f"images/front/{START}.10.png", None]


@pytest.mark.parametrize(
    "pieces, directed, expected",
    [
        (["01 11", "21 11", "21 31"], False, ["01 11 21 31"]),
        (["11 21", "01 11", "31 21"], True, ["01 11 21", "31 21"]),
        (["01 11", "11 21", "11 12"], False, ["01 11", "11 21", "11 12"]),  # three meet
        (["00 10", "10 11", "00 01 11"], False, ["00 10 11 01 00"]),
        (["00 90", "91 00"], False, ["00 90", "91 00"]),  # the tip of a fork
        (["00 10 11 00", "00 05"], False, ["00 10 11 00", "00 05"]),
    ],
)
def test_pieces_join_where_just_two_meet(pieces, directed, expected):
    lines = [np.array([[*map(float, vertex)] for vertex in each.split()]) for each in pieces]
    found = join_pieces(lines, directed)
    assert [" ".join(f"{x:g}{y:g}" for x, y in line) for line in found] == expected


@pytest.fixture
def drives(tmp_path):
    """Two of one stretch at the same times, and one of a stretch 400 m on."""
    for name, start in (("a", 0), ("b", 0), ("c", 400)):
        write_recording(tmp_path / "drives" / name, frames=10, start=start, step=1)
    (tmp_path / "drives/map.geojson").write_text(geojson_text(list))
    return tmp_path / "drives"


def test_recordings_are_held_out_whole_and_share_no_sweep(drives, capsys):
    train, val = convert(drives)
    assert {x.token[0] for x in train} == {"a", "b"} and {x.token[0] for x in val} == {"c"}
    assert "0% of val lies within 60 m" in capsys.readouterr().out.splitlines()[-1][:30]
    assert len({x.token for x in train}) == 20 and sum(len(x.sweeps) for x in train) >= 18
    assert all(sweep.points[0] == x.token[0] for x in train for sweep in x.sweeps)

    listed = [drives / "a", drives / "b"]
    _, val = convert(listed, hold_out=["a"], map_file=drives / "map.geojson")
    assert val[0].token[0] == "a" and "100% of val lies within" in capsys.readouterr().out
    with pytest.raises(ValueError, match=r"--hold-out has 'd', but the recordings are \['a'"):
        convert(drives, hold_out=["d"])


def test_a_split_by_place_holds_out_a_street_in_every_recording(drives, capsys):
    shutil.rmtree(drives / "c")
    train, val = convert(drives, split_by="place")
    assert {x.token[0] for x in val} == {"a", "b"} and len(val) == 4
    places = [np.array([x.frame.pose[:2, 3] for x in part]) for part in (train, val)]
    assert 59.9 < np.linalg.norm(places[0][:, None] - places[1], axis=-1).min() < 71
    assert f"{16 - len(train)} frames between the two are left out" in capsys.readouterr().out
    with pytest.raises(ValueError, match="none is left to train on"):
        convert(drives, split_by="place", val_share=0.6)


@pytest.mark.skipif(HOST != "mmengine", reason="the guide's config is mmengine's")
@pytest.mark.any_stack
@pytest.mark.slow
def test_the_guide_leads_from_a_recording_to_training(tmp_path, monkeypatch, command):
    guide = (ROOT / "docs/own-data.md").read_text()
    monkeypatch.chdir(tmp_path)
    (write_recording(tmp_path / "mydata") / "map.osm").write_text(osm_text())
    (tmp_path / "mine.py").write_text(re.search(r"```python\n(_base_.*?)```", guide, re.S)[1])
    lines = re.findall(r"^mmvoxel (.*)", guide.replace("\\\n", ""), re.M)
    for start in ("inspect mydata", "create-data custom mydata .*--origin", "inspect mine.py"):
        status, said = command(*shlex.split(next(x for x in lines if re.match(start, x))))
        assert status == 0, said
    assert "2,000 (40.0%) are at (0, 0, 0)" in said and "at most 4 a sample" in said

    few_queries = "--cfg-options", "model.head.instances=3"
    status, said = command("inspect", "mine.py", *few_queries)
    assert status == 1 and "4 polylines in range, but the head has 3 queries" in said
    options = *few_queries, "train_cfg.max_epochs=1", "default_hooks.logger.interval=1"
    said = Command("train", "mine.py", *options, f"work_dir={tmp_path / 'run'}").wait()
    assert "caps its recall at 75%" in said and "loss: " in said
    dataset = MapDataset("data/mine", "train.jsonl", [-9, -9, -3, 9, 9, 3], ["kerb"], sweeps=1)
    assert len(dataset[1]["points"]) == 2 * 600
