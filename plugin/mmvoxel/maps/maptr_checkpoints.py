"""Reads a checkpoint of MapTRv2's own code as one of `mmvoxel.MapTRv2`."""

from __future__ import annotations

import re
from typing import Any, Iterator, Mapping

from torch import Tensor

from ..errors import InputError
from ..settings import first_with, pipeline_step

_HEAD, _TRANSFORMER = "pts_bbox_head.", "pts_bbox_head.transformer."
SIGN = _HEAD + "pts_embedding.weight"  # only MapTR's checkpoints have it
_ENCODER = _TRANSFORMER + "encoder."
_LAYER, _DEPTH_NET = _TRANSFORMER + r"decoder.layers.(\d+).", _ENCODER + "depth_net."
_OUR_DEPTH_NET = "camera_branch.depth_net."
_ASPP, _OUR_ASPP = _DEPTH_NET + "depth_conv.3.", _OUR_DEPTH_NET + "aspp."
# Constants, and weights that no output depends on.
_UNUSED = re.compile(
    rf"{_HEAD}(code_weights|positional_encoding|loss_)|{_ENCODER}[dbn]x$"
    rf"|{_TRANSFORMER}(level_embeds|cams_embeds|can_bus_mlp)"
)
# The start of a name, as a pattern, and ours. The first that fits applies.
_RENAMES = {
    "img_backbone.": "camera_branch.backbone.",
    "img_neck.lateral_convs.0.conv.": "camera_branch.neck.0.",
    "img_neck.fpn_convs.0.conv.": "camera_branch.neck.1.",
    "lidar_modal_extractor.": "lidar_branch.",
    _DEPTH_NET + "bn.": _OUR_DEPTH_NET + "calibration_norm.",
    _DEPTH_NET + "reduce_conv.": _OUR_DEPTH_NET + "reduce.",
    _DEPTH_NET + "context_conv.": _OUR_DEPTH_NET + "context.",
    **{
        rf"{_DEPTH_NET}(context|depth)_{name}.": rf"{_OUR_DEPTH_NET}\1_gate.{at}."
        for name, at in (
            ("mlp.fc1", 0),
            ("mlp.fc2", 2),
            ("se.conv_reduce", 3),
            ("se.conv_expand", 5),
        )
    },
    _DEPTH_NET + "depth_conv.([012]).": _OUR_DEPTH_NET + r"blocks.\1.",
    _DEPTH_NET + "depth_conv.4.": _OUR_DEPTH_NET + "depth.",
    **{
        f"{_ASPP}aspp{1 + branch}.{name}.": f"{_OUR_ASPP}branches.{branch}.{at}."
        for branch in range(4)
        for at, name in enumerate(("atrous_conv", "bn"))
    },
    _ASPP + "global_avg_pool.1.": _OUR_ASPP + "whole_image.",
    _ASPP + "global_avg_pool.2.": _OUR_ASPP + "whole_image_norm.",
    _ASPP + "conv1.": _OUR_ASPP + "output.0.",
    _ASPP + "bn1.": _OUR_ASPP + "output.1.",
    **{
        f"{_ENCODER}downsample.{at}.": f"camera_branch.downsample.{at // 3}.{at % 3}."
        for at in range(9)
    },
    _TRANSFORMER + "fuser.": "neck.fuse.",
    _TRANSFORMER + "reference_points.": "head.locate.",
    **{
        _LAYER + theirs: rf"head.layers.\1.{ours}"
        for theirs, ours in {
            "attentions.0.attn.out_proj.": "across_instances.output.",
            "attentions.0.attn.": "across_instances.",
            "attentions.1.attn.out_proj.": "across_points.output.",
            "attentions.1.attn.": "across_points.",
            "attentions.2.sampling_offsets.": "into_map.offsets.",
            "attentions.2.attention_weights.": "into_map.weights.",
            "attentions.2.value_proj.": "into_map.value.",
            "attentions.2.output_proj.": "into_map.output.",
            "ffns.0.layers.0.0.": "feed_forward.0.",
            "ffns.0.layers.1.": "feed_forward.3.",
            "norms.": "norms.",
        }.items()
    },
    _HEAD + "cls_branches.": "head.classify.",
    _HEAD + "reg_branches.": "head.refine.",
    _HEAD + "instance_embedding.weight": "head.instance_embedding",
    _HEAD + "pts_embedding.weight": "head.point_embedding",
    _HEAD + "seg_head.": "mask_head.",
    _HEAD + "pv_seg_head.": "camera_branch.mask_head.",
}


def _our_name(name: str) -> str:
    for theirs, ours in _RENAMES.items():
        found = re.match(theirs, name)
        if found:
            return found.expand(ours) + name[found.end() :]
    return name


def _in_our_layout(name: str, weight: Tensor) -> Iterator[tuple[str, Tensor]]:
    owner, _, leaf = name.rpartition(".")
    if leaf.startswith("in_proj_"):
        parts = weight.split(len(weight) // 3 * 2)
        for part, values in zip(("query_key", "value"), parts):
            yield f"{owner}.{part}.{leaf[len('in_proj_') :]}", values
    elif leaf.endswith("_embedding"):  # MapTR's has the position half first
        swapped = weight.roll(weight.shape[1] // 2, 1)
        yield name, swapped[:, None] if leaf == "instance_embedding" else swapped
    elif name.endswith("into_map.value.weight"):
        yield name, weight[..., None, None]
    else:
        yield name, weight.flatten(1) if "_gate." in name and weight.dim() == 4 else weight


def _settings_of_grid(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """The lift's grid is among the weights: a cell's size, the first cell's centre, the counts."""
    if not all(_ENCODER + name in weights for name in ("dx", "bx", "nx")):
        return {}
    size, centre, count = (weights[_ENCODER + name].double() for name in ("dx", "bx", "nx"))
    low = centre - size / 2
    box = [round(edge, 3) for edge in (*low.tolist(), *(low + count * size).tolist())]
    return {"point_cloud_range": box, "bev_resolution": round(2 * float(size[0]), 5)}


def _settings_of_config(config: Mapping[str, Any]) -> dict[str, Any]:
    model, data = config.get("model"), (config.get("data") or {}).get("train")
    scales = pipeline_step(data, "RandomScaleImage").get("scales") or [None]
    voxelize = first_with(model, "voxel_size", "max_num_points")
    found = {
        "map_classes": config.get("map_classes"),
        "images.scale": scales[0] if len(scales) == 1 else None,
        "camera_encoder.depths": first_with(model, "dbound").get("dbound"),
        "head.instances": first_with(model, "num_vec_one2one").get("num_vec_one2one"),
        "voxel_size": voxelize.get("voxel_size"),
        "voxelize.point_cloud_range": voxelize.get("point_cloud_range"),
    }
    return {name: value for name, value in found.items() if value is not None}


def convert(
    name: str, weights: Mapping[str, Tensor], saved_config: Mapping[str, Any]
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The weights with our names and layouts, and the settings that they were trained for."""
    if not any(".attentions.2." in key for key in weights):
        raise InputError(
            f"{name} is of MapTR's first version, whose decoder mmvoxel lacks; use a checkpoint of "
            "MapTRv2"
        )
    ours: dict[str, Tensor] = {}
    for key, weight in weights.items():
        if not _UNUSED.match(key):
            ours.update(_in_our_layout(_our_name(key), weight))
    settings: dict[str, Any] = {"sensors": ["camera"], "head.variant": "maptr"}
    if any(key.startswith("lidar_branch.") for key in ours):
        settings.update(sensors=["lidar", "camera"], intensity_scale=1.0)
    return ours, {**settings, **_settings_of_grid(weights), **_settings_of_config(saved_config)}
