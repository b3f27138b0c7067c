"""What the images should show: depths from the lidar, and a mask from the polylines."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np
import torch
from torch import Tensor

from ...data.ground import LINE_STEPS, lines_in_3d
from ...data.views import Views, project
from ...extras import naming_extras
from .frustum import DepthBins

NO_DEPTH = -1


def depth_targets(points: Tensor, views: Views, stride: int, bins: DepthBins) -> Tensor:
    """(N, h, w): the bin of the nearest point of the key sweep in each block, or NO_DEPTH."""
    cloud = points.detach().cpu().numpy()
    cloud, (height, width) = cloud[cloud[:, 4] == 0], views.pixels.shape[2:]
    nearest = np.full((len(views.pixels), height // stride, width // stride), bins.number)
    for blocks, matrix, (rows, columns) in zip(nearest, views.lidar_to_pixel, views.extents):
        u, v, depth = project(cloud, matrix).T
        u, v, found = u.round(), v.round(), np.floor((depth - bins.least) / bins.step)
        seen = (u >= 0) & (u < columns) & (v >= 0) & (v < rows) & (found >= 0)
        where = tuple(each[seen].astype(int) // stride for each in (v, u))
        np.minimum.at(blocks, where, np.minimum(found[seen], bins.number).astype(int))
    return torch.from_numpy(np.where(nearest < bins.number, nearest, NO_DEPTH))


def image_masks(sample: Mapping[str, Any], stride: int, ground_z: float | None) -> Tensor:
    """(N, 1, h, w): 1 in each block that a line crosses."""
    with naming_extras():
        import cv2

    views, cloud = sample["views"], sample["points"].detach().cpu().numpy()
    count, _, height, width = views.pixels.shape
    masks = np.zeros((count, height // stride, width // stride), np.uint8)
    points = lines_in_3d(sample["polylines"].lines, cloud, ground_z).reshape(-1, 3)
    for mask, matrix in zip(masks, views.lidar_to_pixel):
        blocks = (project(points, matrix)[:, :2] / stride).clip(-1e6, 1e6)
        ahead = (line[~np.isnan(line[:, 0])] for line in blocks.reshape(-1, LINE_STEPS, 2))
        cv2.polylines(mask, [line.astype(np.int32) for line in ahead if len(line)], False, (1,))
    return torch.from_numpy(masks[:, None]).float()
