"""Lets the hosts' last releases run on today's libraries and GPUs. Only the commands do this."""

from __future__ import annotations

import importlib.util
import sys
from types import ModuleType
from typing import Any

import numpy as np
import torch

from .._native import abi
from ..errors import MissingPackageError
from ..ops.boxes import box_overlaps, turned
from . import is_installed
from .swap.workers import Call, repeat_in_workers

_KITTI_MODULES = (
    "mmdet3d.core.evaluation.kitti_utils.rotate_iou",
    "mmdet3d.evaluation.functional.kitti_utils.rotate_iou",
    "pcdet.datasets.kitti.kitti_object_eval_python.rotate_iou",
)


def _add_numpy_aliases() -> None:
    for alias, meant in {"long": np.int64, "int": int, "float": float, "bool": bool}.items():
        vars(np).setdefault(alias, meant)


def restore_numpy_aliases() -> None:
    """numpy 1.24 dropped `np.long` and its like, which the hosts' data loaders still use."""
    _add_numpy_aliases()
    repeat_in_workers(Call(_add_numpy_aliases))


def _add_numba_alias() -> None:
    if is_installed("numba") and not importlib.util.find_spec("numba.errors"):
        sys.modules["numba.errors"] = importlib.import_module("numba.core.errors")


def restore_numba_errors() -> None:
    """mmdet3d 0.x and its forks import `numba.errors`, which moved in numba 0.50."""
    _add_numba_alias()
    repeat_in_workers(Call(_add_numba_alias))


def _refuse_flash_attention(*args: Any, **options: Any) -> None:
    raise MissingPackageError("FlashMHA needs flash_attn; run: pip install 'flash-attn<2'")


def _add_flash_attention() -> None:
    if not is_installed("flash_attn"):
        stand_in = ModuleType("flash_attn.flash_attention")
        vars(stand_in)["FlashMHA"] = _refuse_flash_attention
        sys.modules[stand_in.__name__] = stand_in


def allow_flash_attention_import() -> None:
    """MIT's BEVFusion imports it, which would have to be compiled, and never calls it."""
    _add_flash_attention()
    repeat_in_workers(Call(_add_flash_attention))


def kitti_overlaps(
    boxes: np.ndarray, query_boxes: np.ndarray, criterion: int = -1, device_id: int = 0
) -> np.ndarray:
    """(N, K) from (N, 5) and (K, 5) boxes of x, y, two sides and an angle.

    By `criterion`, the shared area is divided by the union (-1), by the query box (0), by the
    box (1), or by nothing.
    """
    first, second = (
        turned(torch.tensor(x, dtype=torch.float64), False) for x in (boxes, query_boxes)
    )
    if criterion == 0:
        found = box_overlaps(second, first, abi.IOF).t()
    else:
        found = box_overlaps(
            first, second, {-1: abi.IOU, 1: abi.IOF}.get(criterion, abi.INTERSECTION)
        )
    return found.numpy().astype(boxes.dtype)


def replace_kitti_overlaps() -> None:
    """The hosts compute them in numba's CUDA, which needs a GPU and a toolkit that knows it."""
    for name in _KITTI_MODULES:
        stand_in = ModuleType(name)
        vars(stand_in)["rotate_iou_gpu_eval"] = kitti_overlaps
        sys.modules.setdefault(name, stand_in)
