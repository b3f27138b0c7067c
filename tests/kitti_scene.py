"""KITTI's frame 000008 with its six labelled cars, seen by a made-up camera."""

import json

import numpy as np
import torch

from mmvoxel import ops
from support import DATA

LIDAR_TO_CAMERA = np.float32([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])


def cloud(columns=4, count=None):
    points = np.fromfile(DATA / "kitti/000008.bin", np.float32).reshape(-1, 4)
    if count:
        points = points[np.random.RandomState(0).choice(len(points), count, count > len(points))]
    return np.pad(points, [(0, 0), (0, max(columns - 4, 0))])[:, :columns]


def cars():
    """(6, 7), with the z of the bottom."""
    return np.float32(json.loads((DATA / "kitti/000008_labels.json").read_text())["Car"])


def overlaps_of_cars(boxes):
    """Each car's best 3D IoU with any of these boxes."""
    pair = [torch.tensor(each) for each in (cars(), boxes)]
    for each in pair:
        each[:, 2] += each[:, 5] / 2
    return ops.boxes_iou3d(*pair).numpy().max(1, initial=0)


def intrinsics(height, width):
    matrix = np.eye(4, dtype=np.float32)
    matrix[:2, :3] = [[width / 2, 0, width / 2], [0, width / 2, height / 2]]
    return matrix


def in_image(points, height, width):
    """(..., 3) points of the lidar's frame, as pixels and depths."""
    seen = points @ (intrinsics(height, width) @ LIDAR_TO_CAMERA)[:3, :3].T
    return seen[..., :2] / seen[..., 2:], seen[..., 2]


def image_boxes(height, width):
    """(6, 4) around the cars, roughly."""
    boxes = cars()
    reach = boxes[:, 3:6] * [0, 0.5, 0.5]
    middles = boxes[:, :3] + reach * [0, 0, 1]
    corners = [in_image(middles + side * reach, height, width)[0] for side in (1, -1)]
    return np.float32(np.hstack(corners).clip(0, [width - 1, height - 1] * 2))
