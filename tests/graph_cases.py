"""Every op and layer as a function of one (N, 5) cloud, for torch's tracers to go through."""

import torch
from torch import nn

import mmvoxel
from mmvoxel import ops, sparse, voxel_layer
from support import trained_looking

SIZE, RANGE = [0.5, 0.5, 0.25], [0, 0, 0, 12, 20, 6]
GRID = ops.VoxelGrid(SIZE, RANGE)
SHAPE = [25, 40, 24]


def make_cloud(rows, seed=0):
    """Some points are out of range, and a third crowd into a few voxels."""
    points = torch.rand(rows, 5, generator=torch.Generator().manual_seed(seed))
    points[1::3] *= 0.05
    return points * torch.tensor([13, 21, 6.5, 1, 1])


class Calling(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, points):
        return self.function(points, *self.parts)


def small_encoder(**options):
    stages = dict(encoder_channels=((8, 8), (8,)), encoder_paddings=((0, 1), (0,)))
    return dict(
        in_channels=5,
        base_channels=8,
        output_channels=4,
        block_type="basicblock",
        **stages,
        **options,
    )


def small_branch(**voxelize):
    voxelize = dict(voxel_size=SIZE, point_cloud_range=RANGE, **voxelize)
    return trained_looking(mmvoxel.LidarBranch(voxelize, small_encoder()))


def _second(points, voxelize, encode, middle):
    voxels, coors, counts = voxelize(points)
    return middle(encode(voxels, counts), nn.functional.pad(coors, (1, 0)), 1)


def _sparse_input(points):
    """Points that share a voxel are rows that share a cell."""
    cells = ops.dynamic_voxelize([points], GRID).clamp(min=0)
    return sparse.SparseConvTensor(points, cells, SHAPE, 1)


def _unet():
    return sparse.SparseSequential(
        sparse.SubMConv3d(5, 4, 3, indice_key="fine"),
        nn.BatchNorm1d(4),
        nn.ReLU(),
        sparse.SparseConv3d(4, 6, 3, 2, 1, indice_key="down"),
        sparse.SubMConv3d(6, 6, 1),
        sparse.SparseInverseConv3d(6, 4, 3, "down"),
        sparse.SubMConv3d(4, 4, 3, indice_key="fine"),
        sparse.SparseMaxPool3d(2),
        sparse.SparseConvTranspose3d(4, 2, 2, 2),
    )


def _through_voxels(points):
    rows, _, counts = ops.assign_voxels(points, GRID)
    return ops.spdevoxelize(ops.spvoxelize(points, rows, counts), rows[:, None], points[:, 3:4])


def _classic(points):
    voxels, coors = points.new_zeros(9, 2, 5), points.new_zeros(9, 3, dtype=torch.int32)
    voxel_layer.hard_voxelize(points, voxels, coors, coors[:, 0].clone(), SIZE, RANGE, 2, 9)
    return voxels


def _layer(max_num_points, max_voxels, order="zyx"):
    return mmvoxel.Voxelization(SIZE, RANGE, max_num_points, max_voxels, coord_order=order)


# These export to ONNX.
IN_ONNX = {
    "Voxelization": lambda: Calling(lambda x, layer: tuple(layer(x)), _layer(3, 200, "xyz")),
    "DynamicScatter": lambda: Calling(
        lambda x, cells, scatter: tuple(scatter(x, cells(x))),
        _layer(-1, -1),
        mmvoxel.DynamicScatter(SIZE, RANGE, False),
    ),
    "SECOND": lambda: Calling(
        _second,
        _layer(3, 200),
        mmvoxel.MeanVoxelEncoder(),
        trained_looking(mmvoxel.SparseEncoder(**small_encoder(sparse_shape=SHAPE))),
    ),
    "LidarBranch": lambda: Calling(
        lambda x, branch: branch([x, x.flip(0)]),
        small_branch(max_num_points=3, max_voxels=200, coord_order="xyz"),
    ),
    "sparse layers": lambda: Calling(
        lambda x, net: net(_sparse_input(x)).dense(), trained_looking(_unet())
    ),
    "dense": lambda: Calling(lambda x: _sparse_input(x).dense()),
    "padded": lambda: Calling(lambda x: tuple(ops.mean_voxelize_padded([x, x], GRID, 3, 50))),
    "point-voxel": lambda: Calling(_through_voxels),
    "bev_pool": lambda: Calling(lambda x: ops.bev_pool(x, x[:, :4].int(), 1, 6, 12, 20)),
    "bev_splat": lambda: Calling(lambda x: ops.bev_splat(x, x[:, 3:], x[:, :2].int(), 15)),
}
# These also go through torch.export and torch.compile.
IN_GRAPHS = {
    **IN_ONNX,
    "trilinear_weights": lambda: Calling(
        lambda x: tuple(ops.trilinear_weights(x, GRID, ops.mean_voxelize(x, GRID).coors))
    ),
    "box_iou_rotated": lambda: Calling(lambda x: ops.box_iou_rotated(x, x)),
    "nms_rotated": lambda: Calling(lambda x: ops.nms_rotated(x, x[:, 4], 0.1)),
}
EVERYTHING = {
    **IN_GRAPHS,
    "count_dropped": lambda: Calling(lambda x: x * ops.count_dropped(x, GRID).kept),
    "classic functions": lambda: Calling(_classic),
    "a sparse layer alone": lambda: Calling(
        lambda x, conv: conv(sparse.SparseConvTensor(x, x[:, :4].int(), [30] * 3, 20)).features,
        sparse.SubMConv3d(5, 4, 3),
    ),
    "SparseEncoder alone": lambda: Calling(
        lambda x, encoder: encoder(x[:1], x[:1, :4].int() * 0, 1),
        mmvoxel.SparseEncoder(**small_encoder(sparse_shape=SHAPE)).eval(),
    ),
}


def assert_same_outputs(found, expected):
    found, expected = ([x] if isinstance(x, torch.Tensor) else x for x in (found, expected))
    assert len(found) == len(expected)
    for ours, eager in zip(found, expected):
        torch.testing.assert_close(torch.as_tensor(ours), eager, rtol=1e-4, atol=1e-4)
