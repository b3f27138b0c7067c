from types import ModuleType
from typing import Any, Callable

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


@Repair("mmdet3d", on=("mmdet3d.models.roi_heads.bbox_heads.h3d_bbox_head",))
def copy_before_h3dnet_sums(module: ModuleType) -> None:
    """Copies a ReLU's output before H3DNet adds to it in place, which autograd now refuses."""

    def build(original: Callable[..., None], head: Any, *args: Any, **options: Any) -> None:
        original(head, *args, **options)
        head.bbox_pred[0].register_forward_hook(_copy_output)

    wrap(module.H3DBboxHead, "__init__", build)


def _copy_output(layer: Module, inputs: object, output: Tensor) -> Tensor:
    return output.clone()
