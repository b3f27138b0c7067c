import json
import shutil

import numpy as np
import pytest
from pyarrow import feather
from shapely.geometry import LinearRing, LineString

from mmvoxel.data.datasets import av2
from mmvoxel.data.index import Index
from mmvoxel.data.polylines import is_closed
from mmvoxel.diagnostics.camera_faults import diagnose_cameras
from support import DATA

pytestmark = pytest.mark.needs("data")


def test_the_polylines_are_maptrs(av2_root):
    expected = json.loads((DATA / "expected/av2_maptr_polylines.json").read_text())
    samples = list(Index(av2_root / "val.jsonl"))
    assert {sample.token for sample in samples} == set(expected)
    for sample in samples:
        for name, lines in sample.polylines.items():
            theirs = [np.array(line) for line in expected[sample.token][name]]
            assert len(lines) == len(theirs)
            for other in theirs:
                line = min(lines, key=lambda x: LineString(x).hausdorff_distance(LineString(other)))
                assert LineString(line).hausdorff_distance(LineString(other)) < 0.002
                assert LineString(line).length == pytest.approx(LineString(other).length, abs=0.01)
                assert is_closed(line) == is_closed(other)
                assert not is_closed(line) or LinearRing(line).is_ccw == LinearRing(other).is_ccw


def test_earlier_sweeps_come_from_the_same_log(av2_root):
    first, second, other_log = Index(av2_root / "val.jsonl")
    assert [len(sample.sweeps) for sample in (first, second, other_log)] == [0, 1, 0]
    assert second.sweeps[0].points == first.frame.points


def test_dividers_by_paint_find_the_centre_line_that_maptr_loses(av2_root, tmp_path):
    (path,) = av2.convert(DATA / "av2/sensor", tmp_path, dividers="paint", workers=1)
    for painted, usual in zip(Index(path), Index(av2_root / "val.jsonl")):
        known = [LineString(line) for line in usual.polylines["divider"]]
        new = [LineString(line).centroid for line in painted.polylines["divider"]]
        assert max(min(spot.distance(line) for line in known) for spot in new) > 2


def test_a_broken_log_is_named_and_no_index_is_written(tmp_path):
    log = next((DATA / "av2/sensor/val").glob("adcf*"))
    (tmp_path / "val/log/sensors/lidar").mkdir(parents=True)
    (tmp_path / "val/log/map").mkdir()
    shutil.copyfile(next(log.glob("map/log_map*")), tmp_path / "val/log/map/log_map_archive_.json")
    with pytest.raises(ValueError, match=r"val/log cannot be read.*city_SE3_egovehicle"):
        av2.convert(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_sweep_takes_each_cameras_nearest_image(tmp_path):
    log = shutil.copytree(next(DATA.glob("av2/sensor/val/7fab*")), tmp_path / "val/log")
    sweep = min(int(each.stem) for each in log.glob("sensors/lidar/*"))
    times = feather.read_table(log / "city_SE3_egovehicle.feather")["timestamp_ns"].to_numpy()
    near, far = (times[np.abs(times - sweep - lag).argmin()] for lag in (-20e6, -45e6))
    (log / "sensors/cameras/ring_front_center").mkdir(parents=True)
    for time in (near, far):
        (log / f"sensors/cameras/ring_front_center/{time}.jpg").touch()
    first, second = Index(*av2.convert(tmp_path, tmp_path / "out", workers=1))
    front, *others = first.cameras
    assert front.image.endswith(f"{near}.jpg") and front.size == (1550, 2048) and len(others) == 6
    assert not any(each.image for each in (*others, *second.cameras))
    assert 0 < np.abs(front.camera_to_lidar - front.camera_to_ego).max() < 0.3
    assert diagnose_cameras(second, tmp_path).kind == "image"  # so the real poses are upright
