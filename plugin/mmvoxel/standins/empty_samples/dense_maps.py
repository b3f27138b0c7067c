"""Completes a batch's dense map, and gives empty clouds placeholders where that is not enough."""

from __future__ import annotations

import threading
from typing import Any, Iterable

import torch
from torch import Tensor
from torch.nn import Module

_SECOND_STAGES = "roi_head", "pts_roi_head", "point_head"
_PLACES = [[0.05, 0.05, 0.5], [0.95, 0.95, 0.5]]  # a norm needs two rows, however they are pooled
_next_map = threading.local()  # DataParallel runs each replica in a thread


def placeholders(point_cloud_range: Iterable[float], like: Tensor) -> Tensor:
    low, high = torch.tensor(list(map(float, point_cloud_range))).view(2, 3)
    points = like.new_zeros(len(_PLACES), like.shape[1])
    points[:, :3] = torch.lerp(low, high, torch.tensor(_PLACES))
    return points


def voxelizes_itself(encoder: object) -> bool:
    return isinstance(getattr(encoder, "point_cloud_range", None), Tensor)


def is_inside(encoder: Any, points: Tensor) -> Tensor:
    """For an encoder that voxelizes by itself. A pillar has no limit in height."""
    axes = 3 if hasattr(encoder, "scale_z") else 2
    low, high = encoder.point_cloud_range.view(2, 3)[:, :axes].to(points.device)
    return ((points[:, :axes] >= low) & (points[:, :axes] < high)).all(1)


def count_rows(samples: Tensor, is_counted: Tensor, batch_size: int) -> list[int]:
    numbers = torch.arange(batch_size, device=samples.device)[:, None]
    return ((samples == numbers) & is_counted).sum(1).tolist()


def start_batch(counts: list[int]) -> bool:
    """Returns whether a sample may be empty, or have only the placeholders of an earlier call."""
    vars(_next_map).clear()
    return min(counts) <= len(_PLACES)


def _map_makers(model: Module) -> list[Module]:
    """OpenPCDet names its own. The others are scatters of pillars, and sparse encoders."""
    if hasattr(model, "map_to_bev_module"):
        return [each for name, each in model.named_children() if name == "map_to_bev_module"]
    kinds = ("nx", "ny"), ("sparse_shape", "conv_out")
    return [x for x in model.modules() if any(hasattr(x, a) and hasattr(x, b) for a, b in kinds)]


def fusing_encoders(model: Module) -> list[Module]:
    """Those that give each point the features of its pixel."""
    return [each for each in model.modules() if getattr(each, "fusion_layer", None) is not None]


def needs_points(model: Module) -> bool:
    """Whether every sample needs a row, and not only its map."""
    return (
        not _map_makers(model)
        or any(getattr(model, name, None) is not None for name in _SECOND_STAGES)
        or any(hasattr(each, "fusion_with_mask") for each in fusing_encoders(model))
    )


def _with_every_sample(output: Any, batch_size: int, cleared: list[int]) -> Any:
    if isinstance(output, dict):  # OpenPCDet's has the whole batch, images included
        for key in ["spatial_features"] if "spatial_features" in output else output:
            output[key] = _with_every_sample(output[key], batch_size, cleared)
    if type(output) in (tuple, list):
        return type(output)(_with_every_sample(each, batch_size, cleared) for each in output)
    if not isinstance(output, Tensor) or output.dim() < 4:
        return output
    if len(output) < batch_size:
        output = torch.cat([output, output.new_zeros(batch_size - len(output), *output.shape[1:])])
    return output.index_fill(0, output.new_tensor(cleared).long(), 0) if cleared else output


def _complete_map(module: Module, inputs: object, output: object) -> object:
    samples = vars(_next_map).pop("samples", None)
    return _with_every_sample(output, *samples) if samples else output


def allow_empty(
    model: Module, counts: list[int], clouds: list[Tensor], point_cloud_range: Iterable[float]
) -> list[int]:
    """Has the model's next map completed, given each sample's count of rows.

    Returns the samples whose clouds it replaced, in their list, with placeholders.
    """
    spare = placeholders(point_cloud_range, clouds[0])
    empty = [sample for sample, count in enumerate(counts) if not count]
    filled = [k for k, x in enumerate(clouds) if x.shape == spare.shape and x.equal(spare)]
    if not (empty or filled):
        return []
    new = empty if sum(counts) < len(spare) or needs_points(model) else []
    for sample in new:
        clouds[sample] = spare.clone()
    for maker in _map_makers(model):
        _next_map.samples = len(counts), filled + new
        hooks: Any = maker._forward_hooks
        if _complete_map not in hooks.values():  # first, so that other hooks see the whole map
            hooks.move_to_end(maker.register_forward_hook(_complete_map).id, last=False)
    return new
