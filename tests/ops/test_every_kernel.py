"""Reaches each kernel in a few calls, which is all that compute-sanitizer has time for."""

import pytest
import torch

from box_cases import random_boxes
from mmvoxel import VoxelGrid, ops, sparse
from support import DTYPES, assert_close

GRID = VoxelGrid([0.25] * 3, [-2, -2, -2, 2, 2, 2])


def _through_the_point_ops(points):
    points = points.detach().requires_grad_()
    clouds = [points, points[:0], points[:99]]
    index, coors, counts = ops.assign_voxels(points, GRID)
    cells, spread = ops.dynamic_voxelize(clouds, GRID), ops.trilinear_weights(points, GRID, coors)
    outputs = [
        ops.hard_voxelize(clouds, GRID, 3, None).voxels,
        ops.hard_voxelize_padded(clouds, GRID, 70, 50).voxels,
        ops.mean_voxelize_padded(points, GRID, 5, 5000).means,
        ops.dynamic_scatter(torch.cat(clouds), cells, "mean").feats,
        ops.dynamic_scatter(torch.cat(clouds), cells * 2**20, "max").feats,  # takes several sorts
        ops.spdevoxelize(ops.spvoxelize(points, index, counts), *spread),
    ]
    return [*outputs, *torch.autograd.grad(sum(each.double().sum() for each in outputs), points)]


def _through_the_sparse_layers(features, indices):
    torch.manual_seed(0)
    net = sparse.SparseSequential(
        sparse.SubMConv3d(5, 16, 3),
        torch.nn.BatchNorm1d(16).eval(),
        sparse.SparseConv3d(16, 30, 3, 2, 1, indice_key="down"),
        sparse.SubMConv3d(30, 64, (2, 1, 1)),
        sparse.SparseInverseConv3d(64, 72, 3, "down"),  # wide tiles, in slices of the taps
    ).to(features.device, features.dtype)
    x = sparse.SparseConvTensor(features.detach().requires_grad_(), indices, [2**12] * 3, 2)
    outputs = [net(x).features, sparse.SparseMaxPool3d(2)(x).features]
    loss = sum(each.double().square().sum() for each in outputs)
    return [*outputs, *torch.autograd.grad(loss, [x.features, *net.parameters()])]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_point_ops_agree_with_the_cpu(real_device, dtype, threads):
    points = torch.cat([torch.randn(2000, 4), torch.rand(700, 4) / 5]).to(dtype)
    expected = _through_the_point_ops(points)
    threads(3)
    for ours, theirs in zip(_through_the_point_ops(points.to(real_device)), expected):
        assert_close(ours, theirs, 2 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(
    "dtype, tf32", [*((each, False) for each in DTYPES), (torch.float32, True)], ids=str
)
def test_the_sparse_layers_agree_with_the_cpu(gpu, dtype, tf32, allow_tf32):
    features, indices = torch.randn(300, 5).to(dtype), torch.randint(8, (300, 4)).int()
    indices[:, 0] %= 2
    expected = _through_the_sparse_layers(features, indices)
    allow_tf32(tf32)
    for ours, theirs in zip(_through_the_sparse_layers(features.cuda(), indices.cuda()), expected):
        assert_close(ours, theirs, 5e-3 if tf32 else max(8 * torch.finfo(dtype).eps, 1e-5))


def test_enough_rows_for_wide_tiles_with_all_their_taps(gpu):
    conv, indices = sparse.SubMConv2d(8, 72, (1, 3)).half(), torch.ones(1, 130, 120).nonzero()
    features = torch.randn(len(indices), 8).half()
    expected = conv(sparse.SparseConvTensor(features, indices, [130, 120], 1)).features
    x = sparse.SparseConvTensor(features.cuda(), indices.cuda(), [130, 120], 1)
    assert_close(conv.to("cuda")(x).features, expected, 2e-3)


def _through_the_detector_ops(boxes):
    scores, coords = boxes[:, 4], boxes[:, :4].long()
    depth = boxes[:, :4].clone().requires_grad_()
    splat = ops.bev_splat(boxes.repeat(1, 7), depth, coords, 15)
    return [
        splat,
        *torch.autograd.grad(splat.square().sum(), depth),
        ops.box_iou_rotated(boxes, boxes[:40]),
        ops.box_iou_rotated(boxes, boxes.flip(0), "iof", aligned=True),
        ops.nms_rotated(boxes, scores, 0.3),
        ops.nms(torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]], 1), scores, 0.3),
        ops.bev_pool(boxes, coords, 3, 4, 9, 9),
    ]


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_the_detector_ops_agree_with_the_cpu(gpu, dtype):
    boxes = random_boxes(700, spread=20).to(dtype)
    for ours, theirs in zip(
        _through_the_detector_ops(boxes.cuda()), _through_the_detector_ops(boxes)
    ):
        assert_close(ours, theirs, 1e-5)
