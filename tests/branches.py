"""Small lidar branches, and clouds for them."""

import torch

from mmvoxel import LidarBranch
from support import trained_looking

BOX = [0, 0, 0, 13, 10, 12]


def small_branch(axes="zyx", voxelize=(), voxel_encoder=None, **encoder):
    """It has three levels."""
    stages = dict(encoder_channels=((8, 12), (12,)), encoder_paddings=((1, 1), (1,)))
    widths = dict(in_channels=5, base_channels=8, output_channels=6)
    grid = dict(voxel_size=[1, 1, 1], point_cloud_range=BOX, coord_order=axes)
    backbone = {"block_type": "basicblock", **stages, **widths, **encoder}
    return trained_looking(LidarBranch({**grid, **dict(voxelize)}, backbone, voxel_encoder))


def clouds_of(*sizes, device="cpu", dtype=torch.float32):
    """Some points lie outside the range."""
    scale = torch.tensor([*BOX[3:], 1, 1])
    return [((1.1 * torch.rand(size, 5) - 0.05) * scale).to(dtype).to(device) for size in sizes]


def rows_by_level(branch, clouds):
    means, coors, _ = branch.voxelize.mean(clouds)
    x = branch.backbone._as_sparse(means, coors, len(clouds))
    branch.backbone._add_tables(x)
    strided = (each for each in x.indice_dict.values() if each.out_indices is not each.indices)
    return [len(coors), *(len(each.out_indices) for each in strided)]
