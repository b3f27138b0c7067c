"""Reaches each kernel in a few calls, which is all that compute-sanitizer has time for."""

import pytest
import torch

from mmvoxel import SparseEncoder, VoxelGrid, ops
from support import assert_close

GRID = VoxelGrid([0.25] * 3, [-2, -2, -2, 2, 2, 2])


def _through_every_op(points, encoder):
    points = points.detach().requires_grad_()
    clouds = [points, points[:0], points[:99]]
    index, coors, counts = ops.assign_voxels(points, GRID)
    cells, spread = ops.dynamic_voxelize(clouds, GRID), ops.trilinear_weights(points, GRID, coors)
    means, sites, _ = ops.mean_voxelize(clouds, GRID)
    outputs = [
        ops.hard_voxelize(clouds, GRID, 3, None).voxels,
        ops.hard_voxelize_padded(clouds, GRID, 70, 50).voxels,
        ops.mean_voxelize_padded(points, GRID, 5, 5000).means,
        *(ops.dynamic_scatter(torch.cat(clouds), cells, how).feats for how in ("mean", "max")),
        ops.spdevoxelize(ops.spvoxelize(points, index, counts), *spread),
        encoder.to(points.device)(means.double(), sites, 3),
    ]
    return [*outputs, *torch.autograd.grad(sum(each.mean() for each in outputs), points)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_forward_and_backward_agree_with_the_cpu(real_device, dtype, threads):
    points = torch.cat([torch.randn(2000, 4), torch.rand(700, 4) / 5]).to(dtype)
    stages = dict(encoder_channels=((4,), (4,)), encoder_paddings=((1,), (1,)))
    encoder = SparseEncoder(4, [17, 16, 16], base_channels=4, output_channels=4, **stages).double()
    expected = _through_every_op(points, encoder)
    threads(3)
    for ours, theirs in zip(_through_every_op(points.to(real_device), encoder), expected):
        assert_close(ours, theirs)
