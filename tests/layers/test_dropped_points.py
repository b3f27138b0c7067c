"""No cap applies unless it is asked for, one that bites is reported, and NaN spoils nothing."""

import math
import warnings

import pytest
import torch
from torch import nn

from branches import BOX, clouds_of, small_branch
from mmvoxel import StaticBranch, VoxelGrid, Voxelization, ops
from op_case import needs_library
from support import DTYPES, assert_close, assert_same

FINE = dict(voxel_size=[0.2, 0.2, 0.2], point_cloud_range=BOX)
GRID = VoxelGrid([1, 1, 1], BOX)
PADDED_OPS = ops.hard_voxelize_padded, ops.mean_voxelize_padded


def _in_cells(count, size=1):
    """One point in each of `count` cells."""
    cells = torch.ones(*(round(each / size) for each in BOX[3:])).nonzero()[:count]
    return nn.functional.pad((cells + 0.5) * size, (0, 2), value=1)


@pytest.mark.parametrize("training", [True, False])
def test_a_cap_on_points_implies_none_on_voxels(training):
    cloud = _in_cells(30_000, 0.2)
    assert len(Voxelization(**FINE, max_num_points=5).train(training)(cloud).coors) == 30_000
    branch = small_branch(voxelize=dict(FINE, max_num_points=5)).train(training)
    assert len(branch.voxelize.mean(cloud).coors) == 30_000


def _preprocess(cloud, voxel_type, max_num_points):
    from mmdet3d.structures import Det3DDataSample

    from mmvoxel.detection.preprocessor import VoxelDataPreprocessor

    layer = dict(FINE, max_num_points=max_num_points)
    preprocessor = VoxelDataPreprocessor(layer, voxel=True, voxel_type=voxel_type)
    return preprocessor({"inputs": {"points": [cloud]}, "data_samples": [Det3DDataSample()]})


@pytest.mark.needs("mmdet3d", "mmengine")
@pytest.mark.parametrize("kind", [("hard", 5), ("dynamic", -1)])
def test_the_preprocessor_implies_no_cap_and_leaves_nan_out(kind):
    cloud = _in_cells(30_001, 0.2)
    cloud[7, 3] = math.nan
    inputs = _preprocess(cloud, *kind)["inputs"]
    assert len(inputs["voxels"]["coors"]) == len(inputs["points"][0]) == 30_000
    assert inputs["voxels"]["voxels"].isfinite().all()


def test_max_voxels_sets_a_static_branchs_flag_only_if_it_bites(device):
    branch = small_branch(voxelize=dict(max_num_points=2, max_voxels=(5, 70))).to(device)
    static = StaticBranch(branch, 300, 2)
    for sizes in [(70, 70), (3, 71), (0, 70), (71, 0)]:
        _, overflowed = static([_in_cells(size).repeat(3, 1).to(device) for size in sizes])
        assert bool(overflowed) == (max(sizes) > 70)


@pytest.mark.parametrize("op", PADDED_OPS)
def test_max_voxels_sets_a_padded_ops_flag_only_if_it_bites(device, op):
    for sizes in [(9, 9), (3, 10), (0, 0), (10, 0)]:
        found = op([_in_cells(size).to(device) for size in sizes], GRID, 2, 9)
        assert len(found) == 4 and found.overflowed.device == found.coors.device
        assert bool(found.overflowed) == (max(sizes) > 9)


@needs_library
@pytest.mark.any_stack
@pytest.mark.slow
def test_a_compiled_graph_reports_the_cap():
    def run(cloud):
        padded = ops.mean_voxelize_padded(cloud, GRID, None, 9)
        return ops.mean_voxelize(cloud, GRID, None, 9).coors, padded.overflowed, padded

    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")
    for size in (9, 10):
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always")
            _, overflowed, padded = compiled(_in_cells(size))
        warned = any(each.category is ops.MaxVoxelsWarning for each in given)
        assert warned == bool(overflowed) == bool(padded.overflowed) == (size > 9)


@pytest.mark.parametrize("cap", [2**31, 10**9])
def test_a_huge_cap_is_refused_before_its_padding_is_allocated(cap):
    with pytest.raises(ValueError, match=f"max_num_points is {cap:,}, but the result is padded"):
        Voxelization([1, 1, 1], BOX, cap)(_in_cells(1))
    for op in PADDED_OPS:
        with pytest.raises(ValueError, match=f"max_voxels is {cap:,}, but the result is padded"):
            op(_in_cells(1), GRID, 1, cap)
    assert len(ops.mean_voxelize(_in_cells(1), GRID, cap, cap).coors) == 1


def _spoiled_and_sound(dtype=torch.float32):
    (cloud,) = clouds_of(200, dtype=dtype)
    cloud[0, :3] = 0  # only a map model drops this one
    spoiled = cloud.clone()
    spoiled[-3, 3], spoiled[-2, 4], spoiled[-1, 3] = math.nan, math.inf, -math.inf
    spoiled[-3:, :3] = 5
    return spoiled, cloud[:-3]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_row_that_is_not_finite_is_left_out(device, dtype):
    spoiled, sound = (each.to(device) for each in _spoiled_and_sound(dtype))
    branch = small_branch().to(device)
    expected = branch([sound])
    assert_same(branch([spoiled]), expected)
    bev, overflowed = StaticBranch(branch, 200)([spoiled])
    assert_close(bev, expected)
    assert not overflowed


def test_a_column_that_is_not_read_may_hold_nan():
    branch, (cloud,) = small_branch("zyx", (), dict(num_features=4), in_channels=4), clouds_of(99)
    expected = branch([cloud])
    cloud[:, 4] = math.nan
    assert_same(branch([cloud]), expected)
    assert_close(StaticBranch(branch, 99)([cloud])[0], expected)


class _Sum(nn.Module):
    def forward(self, voxels, *rest):
        return voxels.sum(1) if voxels.dim() == 3 else ops.dynamic_scatter(voxels, *rest, "sum")


@pytest.mark.parametrize("max_num_points", [4, -1])
def test_other_voxel_encoders_never_see_such_a_row(max_num_points):
    spoiled, sound = _spoiled_and_sound()
    branch = small_branch("zyx", dict(max_num_points=max_num_points), _Sum())
    assert_same(branch([spoiled]), branch([sound]))
