"""A map model small enough for any test, and scenes for it."""

import numpy as np
import torch

from mmvoxel.data.polylines import Polylines
from mmvoxel.maps.lidar_model import MapTRv2Lidar

BOX = [0, -4, -1, 16, 8, 3]


def tiny_model(dims=2, variant="light", **options):
    stages = dict(encoder_channels=((8,), (8,)), encoder_paddings=((1,), (1,)))
    stages["norm_cfg"] = dict(type="BN1d", eps=1e-3, momentum=0.1)  # settles in a short test
    return MapTRv2Lidar(
        BOX,
        dict(
            voxelize=dict(voxel_size=[0.5] * 3, max_num_points=5),
            backbone=dict(in_channels=5, base_channels=8, output_channels=8, **stages),
        ),
        bev_resolution=1,
        neck=dict(channels=(16, 16), convs=1),
        head=dict(
            instances=3,
            extra_instances=6,
            points=4,
            dims=dims,
            width=32,
            layers=2,
            dropout=0,
            variant=variant,
        ),
        **options,
    )


def scene(y):
    """A line, and points along it."""
    points = torch.zeros(60, 5)
    points[:, 0], points[:, 1] = torch.linspace(2, 14, 60), y
    lines = [np.array([[2.0, y, 1], [14, y, 1]])]
    return {"points": points, "polylines": Polylines(lines, np.array([2]))}
