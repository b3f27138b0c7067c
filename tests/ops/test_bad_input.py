import pytest
import torch

from mmvoxel import VoxelGrid, ops
from op_case import needs_library
from support import GRID, RANGE, SIZE

POINTS, INDEX = torch.zeros(4, 5), torch.zeros(4, dtype=torch.int32)
HUGE = torch.zeros(1, 3).expand(2**30 + 1, 3)


@pytest.mark.parametrize(
    "points, message",
    [
        (torch.zeros(10, 2), r"shape \(10, 2\).*\(N, 3 or more\)"),
        (torch.zeros(10), r"shape \(10,\).*\(N, 3 or more\)"),
        (torch.zeros(2, 10, 5), r"shape \(2, 10, 5\).*list of clouds"),
        (POINTS.long(), r"torch.int64.*float32"),
        (POINTS.numpy(), "ndarray.*torch.as_tensor"),
        ([], "empty list"),
        ([POINTS, POINTS[:, :4]], r"points\[1\] has 4 columns.*5 columns"),
        ([POINTS, POINTS.half()], r"float16.*float32"),
        (HUGE, "1,073,741,825 points.*limit"),
        ([POINTS] * 65537, "65,537 clouds.*limit"),
    ],
)
def test_bad_points_are_named(points, message):
    for op, caps in [
        (ops.hard_voxelize, (5, 5)),
        (ops.mean_voxelize, ()),
        (ops.dynamic_voxelize, ()),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            op(points, GRID, *caps)


@needs_library
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", ["strided", "jagged"])
def test_a_nested_batch_is_named(layout):
    batch = torch.nested.nested_tensor([POINTS, POINTS[:2]], layout=getattr(torch, layout))
    with pytest.raises(ValueError, match="points is a nested tensor"):
        ops.dynamic_voxelize(batch, GRID)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: VoxelGrid([0.1, 0.1], RANGE), r"voxel_size is \[0.1, 0.1\].*3 finite"),
        (lambda: VoxelGrid([0.1, 0, 0.1], RANGE), "above 0"),
        (lambda: VoxelGrid(SIZE, [0, 0, 0, 1, float("nan"), 1]), "6 finite"),
        (lambda: VoxelGrid(SIZE, [-15, 15, -30, 30, -5, 3]), "no cell along y"),
        (lambda: VoxelGrid([1e-9] * 3, RANGE), r"2\^30 an axis"),
        (lambda: VoxelGrid(SIZE, RANGE, "yxz"), "'yxz'.*'zyx' or 'xyz'"),
        (lambda: ops.hard_voxelize(POINTS, SIZE, 5, 5), "must be a VoxelGrid"),
        (lambda: ops.hard_voxelize(POINTS, GRID, 0, 5), "max_num_points is 0"),
        (lambda: ops.hard_voxelize(POINTS, GRID, 5, 2.5), "max_voxels is 2.5"),
        (lambda: ops.hard_voxelize_padded(POINTS, GRID, 5, None), "max_voxels is None"),
        (lambda: ops.hard_voxelize_padded(POINTS, GRID, 10**5, 10**5), "point slots.*limit"),
        (lambda: ops.dynamic_scatter(POINTS, INDEX[:, None], "min"), "'min'"),
        (lambda: ops.dynamic_scatter(POINTS, INDEX[:3, None]), r"\(3, 1\).*\(4, any\)"),
        (lambda: ops.dynamic_scatter(POINTS, POINTS), "float32.*integers"),
        (lambda: ops.dynamic_scatter(POINTS, INDEX[:, None].long() + 2**40), "fit in int32"),
        (lambda: ops.dynamic_scatter(POINTS, INDEX[:, None].expand(4, 9)), "1 to 8 columns"),
        (lambda: ops.spvoxelize(POINTS, INDEX[:2], INDEX), r"idx_query has shape \(2,\)"),
        (lambda: ops.spdevoxelize(POINTS, INDEX[:, None], POINTS), r"weights has shape \(4, 5\)"),
        (lambda: ops.trilinear_weights(POINTS, GRID, INDEX[:, None]), r"\(any, 3\)"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
