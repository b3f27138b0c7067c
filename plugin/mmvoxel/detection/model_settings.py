"""Fills in the settings of mmdet3d's detectors that follow from the range and the classes."""

from __future__ import annotations

import copy
import math
from typing import Any, Mapping, Sequence

import numpy as np

from ..errors import InputError
from ..ops import VoxelGrid
from ..settings import type_name

PREFIXES = {"VoxelNet": "", "CenterPoint": "pts_"}  # of the names of each detector's parts
AUTOWARE_CHANNELS = 32  # of a pillar. Its node takes no other number.
SPARSE_LAYERS = 40  # along z, as in the published models


def _derive(part: dict[str, Any], **values: Any) -> None:
    if given := sorted(part.keys() & values.keys()):
        raise InputError(f"the model's {given[0]} follows from the other settings; leave it out")
    part.update(values)


def _fill_centres(model: dict[str, Any], classes: list[str], cells: list[int], stride: int) -> None:
    head, layer = model["pts_bbox_head"], model["data_preprocessor"]["voxel_layer"]
    head.setdefault("tasks", [{"class_names": classes}])
    if [name for task in head["tasks"] for name in task["class_names"]] != classes:
        raise InputError(f"the head's tasks must have the classes {classes}, in that order")
    box = layer["point_cloud_range"]
    grid = {"voxel_size": layer["voxel_size"], "out_size_factor": stride}
    _derive(head["bbox_coder"], **grid, pc_range=box, post_center_range=box)
    head["bbox_coder"].setdefault("max_num", min(1000, cells[0] * cells[1] // stride**2))
    _derive(model["train_cfg"]["pts"], **grid, grid_size=cells, point_cloud_range=box)
    _derive(model["test_cfg"]["pts"], post_center_limit_range=box)
    model["train_cfg"]["pts"].setdefault("code_weights", [1.0] * 8 + [0.2] * 2)
    model["test_cfg"]["pts"].setdefault("pre_max_size", None)


def _fill_anchors(model: dict[str, Any], box: list[float], anchors: Sequence[Any]) -> None:
    head, matching = model["bbox_head"], model["train_cfg"]
    _derive(head, num_classes=len(anchors), feat_channels=head["in_channels"])
    head["anchor_generator"].setdefault("sizes", [each[:3] for each in anchors])
    _derive(head["anchor_generator"], ranges=[[*box[:2], z, *box[3:5], z] for *_, z in anchors])
    if isinstance(matching["assigner"], Mapping):
        matching["assigner"] = [matching["assigner"]] * len(anchors)


def filled_in(
    given: Mapping[str, Any],
    wanted: VoxelGrid,
    classes: list[str],
    anchors: Sequence[Sequence[float]],
    pillar_defaults: Mapping[str, Any],
) -> dict[str, Any]:
    """`anchors` has each class's length, width, height and bottom."""
    box, cell_size = list(wanted.point_cloud_range), wanted.voxel_size[0]
    model, prefix = copy.deepcopy(dict(given)), PREFIXES[type_name(given)]
    names = "voxel_encoder", "middle_encoder", "backbone", "neck", "bbox_head"
    reducer, middle, backbone, neck, head = (model[prefix + name] for name in names)
    has_pillars = type_name(middle) == "PointPillarsScatter"
    stride = 1 if has_pillars else 2 ** (len(middle["encoder_channels"]) - 1)
    step, extent = stride * math.prod(backbone["layer_strides"]), np.subtract(box[3:], box[:3])
    # The range is kept exactly, so the cells are resized until the strides divide the grid.
    x, y = (step * max(1, round(each / cell_size / step)) for each in extent[:2].tolist())
    cells = [x, y, 1 if has_pillars else SPARSE_LAYERS]
    grid = {"point_cloud_range": box, "voxel_size": (extent / cells).tolist()}
    _derive(model["data_preprocessor"], type="mmvoxel.VoxelDataPreprocessor", voxel=True)
    _derive(model["data_preprocessor"]["voxel_layer"], **grid)
    if has_pillars:
        reducer.update({**pillar_defaults, **reducer})
        _derive(reducer, **grid)
        _derive(middle, in_channels=reducer["feat_channels"][-1], output_shape=[y, x])
        _derive(backbone, in_channels=middle["in_channels"])
    else:
        _derive(middle, sparse_shape=[SPARSE_LAYERS + 1, y, x])
    _derive(neck, in_channels=backbone["out_channels"])
    _derive(head, in_channels=sum(neck["out_channels"]))
    if prefix:
        stride = round(stride * backbone["layer_strides"][0] / neck["upsample_strides"][0])
        _fill_centres(model, classes, cells, stride)
    else:
        _fill_anchors(model, box, anchors)
    return model
