from __future__ import annotations

from types import ModuleType
from typing import Any, Callable

import numpy as np
from torch import Tensor
from torch.nn import Module

from ..empty_samples.mmdet3d import watch_every_module
from ..extensions.boxes import kitti_overlaps
from ..repair import Repair, supplied_module, wrap


@Repair("mmdet3d")
def use_our_kitti_overlaps(mmdet3d: ModuleType) -> None:
    """Gives KITTI's metric mmvoxel's overlaps, since its own need numba's CUDA."""
    for package in ("core.evaluation", "evaluation.functional"):  # up to 1.0, and from 1.1
        module = supplied_module(f"mmdet3d.{package}.kitti_utils.rotate_iou")
        vars(module).update(rotate_iou_gpu_eval=kitti_overlaps)


@Repair("mmdet3d")
def allow_empty_samples(mmdet3d: ModuleType) -> None:
    """Keeps a sample that has no voxel, though detectors read the batch size from the last one."""
    watch_every_module()


@Repair("mmdet3d<0.17", on=("mmdet3d.models.dense_heads.centerpoint_head",))
def make_arrays_of_tensors(module: ModuleType) -> None:
    """Lets `CenterHead` transpose its targets, as a numpy array of tensors of unequal shapes."""
    if "np" in vars(module):
        vars(module).update(np=_NumpyOfTensors())


class _NumpyOfTensors:
    """numpy, but `array` keeps the tensors in a list of lists whole, as objects."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def array(self, rows: Any, *args: Any, **options: Any) -> np.ndarray:
        is_table = isinstance(rows, list) and rows and isinstance(rows[0], list) and rows[0]
        if args or options or not (is_table and isinstance(rows[0][0], Tensor)):
            return np.array(rows, *args, **options)
        table = np.empty((len(rows), len(rows[0])), object)
        for row, column in np.ndindex(table.shape):
            table[row, column] = rows[row][column]
        return table


@Repair("mmdet3d", on=("mmdet3d.models.roi_heads.bbox_heads.h3d_bbox_head",))
def copy_before_h3dnet_sums(module: ModuleType) -> None:
    """Copies a ReLU's output before H3DNet adds to it in place, which autograd now refuses."""

    def build(original: Callable[..., None], head: Any, *args: Any, **options: Any) -> None:
        original(head, *args, **options)
        head.bbox_pred[0].register_forward_hook(_copy_output)

    wrap(module.H3DBboxHead, "__init__", build)


def _copy_output(layer: Module, inputs: object, output: Tensor) -> Tensor:
    return output.clone()
