import functools

import numpy as np
import pytest
from benchmarks.workloads import WORKLOADS

from mmvoxel import read_points
from mmvoxel.data.ground import lowest_in_squares, measure_ground
from mmvoxel.data.index import Index
from mmvoxel.diagnostics.diagnosis import diagnose
from support import DATA

NUSCENES, KITTI = (WORKLOADS[name].grid.point_cloud_range for name in ("maptr", "second"))
AV2 = (-30, -15, -5, 30, 15, 3)
CLOUDS = {
    "nuscenes/ten_sweeps.float16.bin": NUSCENES,
    "nuscenes/one_sweep.pcd.bin": NUSCENES,
    "kitti/000000.bin": KITTI,
    "kitti/000008.bin": KITTI,
    "formats/argoverse1_sweep.ply": AV2,
    "av2/**/315966265259836000.feather": AV2,
    "av2/**/315973157959879000.feather": AV2,
}
SPOILED = {
    "centimetres": (lambda xyz: xyz * 100, "units", "centimetres"),
    "millimetres": (lambda xyz: xyz * 1000, "units", "millimetres"),
    "kilometres": (lambda xyz: xyz / 1000, "units", "kilometres"),
    "feet": (lambda xyz: xyz / 0.3048, "units", "feet"),
    "utm": (lambda xyz: xyz + np.array([5e5, 4e6, 30]), "frame", "world"),
    "city": (lambda xyz: xyz + np.array([400, 1100, 0]), "frame", "world"),
    "offset": (lambda xyz: xyz + np.array([0, 70, 0]), "frame", "offset"),
    "altitude": (lambda xyz: xyz + np.array([0, 0, 40]), "frame", "offset in z"),
    "camera": (lambda xyz: xyz[:, [1, 2, 0]] * [-1, -1, 1], "axes", "flat along y"),
    "zyx": (lambda xyz: xyz[:, ::-1], "axes", "flat along x"),
}
pytestmark = pytest.mark.needs("data")


@functools.lru_cache(maxsize=None)
def real(name):
    return read_points(next(DATA.glob(name)))[:, :3].astype(np.float64)


@pytest.mark.parametrize("name", CLOUDS)
def test_a_sound_cloud_gets_no_alarm(name):
    wide = [WORKLOADS[each].grid.point_cloud_range for each in ("centerpoint", "pillars")]
    for box in (CLOUDS[name], None, *wide):
        assert diagnose(real(name), box) is None


@pytest.mark.parametrize("fault", SPOILED)
@pytest.mark.parametrize("name", CLOUDS)
def test_a_spoiled_cloud_gets_its_cause(name, fault):
    spoil, kind, words = SPOILED[fault]
    problem = diagnose(spoil(real(name)), CLOUDS[name])
    assert problem and problem.kind == kind and words in problem.message


def test_swapped_x_and_y_show_in_a_lopsided_cloud():
    problem = diagnose(real("kitti/000008.bin")[:, [1, 0, 2]], KITTI)
    assert problem.kind == "axes" and "swapping x and y" in problem.message


@pytest.mark.parametrize(
    "spoil",
    [
        lambda line: line + np.array([400, 1100, 0]),
        lambda line: line * 100,
        lambda line: line[:, [1, 0, 2]],
        lambda line: line + np.array([0, 0, 60]),
    ],
    ids=["world", "centimetres", "swapped", "altitude"],
)
def test_polylines_that_miss_the_cloud(av2_root, spoil):
    index = Index(av2_root / "val.jsonl")
    for sample in index:
        points = read_points(index.root / sample.frame.points)
        lines = [line for each in sample.polylines.values() for line in each]
        assert diagnose(points, AV2, lines) is None
        assert diagnose(points, AV2, list(map(spoil, lines))).kind == "polylines"


@pytest.mark.parametrize(
    "name, height",
    [
        ("av2/**/315973157959879000.feather", -0.33),
        ("kitti/000000.bin", -1.7),
        ("nuscenes/one_sweep.pcd.bin", -1.8),
    ],
)
def test_the_ground_is_found_in_any_half_of_a_sweep(name, height):
    xyz = real(name)
    for half in (xyz[sign * xyz[:, axis] > 0] for axis in (0, 1) for sign in (-1, 1)):
        assert measure_ground(half) == pytest.approx(height, abs=0.3)


@pytest.mark.parametrize("offset", [0, -4_000_000])
def test_each_square_metre_has_its_lowest_point(offset):
    xyz = np.random.default_rng(0).normal(0, 3, (500, 3)) + np.array([offset, offset, 0])
    squares, lowest = lowest_in_squares(xyz)
    share_one = (np.floor(xyz[:, None, :2]) == np.floor(xyz[:, :2])).all(2)
    np.testing.assert_array_equal(squares[:, None] == squares, share_one)
    np.testing.assert_array_equal(lowest[squares], np.where(share_one, xyz[:, 2], np.inf).min(1))
