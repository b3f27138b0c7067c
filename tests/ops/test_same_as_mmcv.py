import numpy as np
import pytest
import torch
from benchmarks.workloads import WORKLOADS

from mmvoxel import VoxelGrid, ops
from support import DATA, assert_same, random_case

pytestmark = pytest.mark.filterwarnings("ignore::mmvoxel.ops.MaxVoxelsWarning")

VOXEL_COUNTS = {
    "maptr": 60_044,
    "centerpoint": 105_086,
    "pillars": 30_059,
    "second": 40_000,
    "av2": 22_164,
    "ddad": 36_884,
}


def assert_same_as_mmcv(device, points, grid, *caps):
    from mmcv.ops import voxelization

    size, box = list(grid.voxel_size), list(grid.point_cloud_range)
    grid, there = VoxelGrid(size, box), points.to(device)
    assert_same(ops.hard_voxelize(there, grid, *caps), voxelization(points, size, box, *caps))
    assert_same(ops.dynamic_voxelize(there, grid), voxelization(points, size, box, -1, -1))


@pytest.mark.needs("mmcv._ext", "data")
@pytest.mark.parametrize("name", WORKLOADS)
def test_real_workloads(device, name):
    work = WORKLOADS[name]
    assert_same_as_mmcv(
        device, work.recording.load(), work.grid, work.max_num_points, work.max_voxels
    )


@pytest.mark.needs("mmcv._ext")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_random_grids_and_clouds(device, dtype):
    cases = [case for case in map(random_case, range(150)) if np.prod(case[0].grid_size) < 1e7]
    assert len(cases) > 100  # mmcv allocates the whole grid
    for grid, points, max_points, max_voxels in cases:
        assert_same_as_mmcv(device, points.to(dtype), grid, max_points, min(max_voxels, 1000))


@pytest.mark.needs("data")
@pytest.mark.parametrize("name", WORKLOADS)
def test_real_workloads_have_mmcvs_voxel_count(device, name):
    work = WORKLOADS[name]
    points = work.recording.load().to(device)
    assert len(ops.mean_voxelize(points, work.grid, 1, work.max_voxels).coors) == VOXEL_COUNTS[name]


@pytest.mark.needs("data")
def test_mmcvs_own_test_vector(device):
    vector = np.load(DATA / "expected/mmcv_hard_voxelize.npz")
    grid = VoxelGrid([0.5] * 3, [0, -40, -3, 70.4, 40, 1])
    found = ops.hard_voxelize(torch.from_numpy(vector["points"]).to(device), grid, 1000, 20000)
    for ours, name in zip(found, ("voxels", "coors", "num_points")):
        np.testing.assert_array_equal(ours.cpu().numpy(), vector[name])
