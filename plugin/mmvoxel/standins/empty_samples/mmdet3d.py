"""Finds the batch in the detectors of mmdet3d, of its forks, and of the projects built on them."""

from __future__ import annotations

import inspect
from contextvars import ContextVar
from typing import Any, Callable, Iterator

import torch
from torch import Tensor
from torch.nn import Module

from ..._native.tracing import has_tensor_subclass, sees_only_ops
from ..repair import wrap
from . import dense_maps

_is_voxelizing = ContextVar("is_voxelizing", default=False)


def _is_batch(clouds: object) -> bool:
    return isinstance(clouds, list) and bool(clouds) and all(map(torch.is_tensor, clouds))


def _coors_in(voxels: object) -> Tensor | None:
    """Each project returns its parts in its own order."""
    parts = list(voxels.values()) if isinstance(voxels, dict) else voxels
    for part in parts if isinstance(parts, (tuple, list)) else ():
        if isinstance(part, Tensor) and part.shape[1:] == (4,) and not part.is_floating_point():
            return part
    return None


def _gives_placeholders(model: Module, clouds: list[Tensor], voxels: object) -> bool:
    coors = _coors_in(voxels)
    if coors is None or (sees_only_ops() and has_tensor_subclass([coors])):  # an exporter's
        return False
    counts = dense_maps.count_rows(coors[:, 0], coors[:, 1] >= 0, len(clouds))
    if not dense_maps.start_batch(counts):
        return False
    layers: Iterator[Any] = (each for each in model.modules() if hasattr(each, "max_num_points"))
    box = getattr(next(layers, None), "point_cloud_range", None)
    return box is not None and bool(dense_maps.allow_empty(model, counts, clouds, box))


def _voxelize(original: Callable[..., Any], model: Module, *args: Any, **options: Any) -> Any:
    """For a detector that voxelizes a list of clouds, as up to mmdet3d 1.0."""
    is_preprocessor = hasattr(model, "voxel_type")  # which cannot see its detector
    if _is_voxelizing.get() or is_preprocessor or not (args and _is_batch(args[0])):
        return original(model, *args, **options)
    outermost = _is_voxelizing.set(True)  # the method may call its base's
    try:
        voxels, clouds = original(model, *args, **options), list(args[0])
        if not _gives_placeholders(model, clouds, voxels):
            return voxels
        # Only these match points to voxels. Elsewhere, a camera's depth must not see placeholders.
        if dense_maps.needs_points(model) or dense_maps.fusing_encoders(model):
            args[0][:] = clouds
        return original(model, clouds, *args[1:], **options)
    finally:
        _is_voxelizing.reset(outermost)


def _extract_feat(original: Callable[..., Any], model: Any, *args: Any, **options: Any) -> Any:
    """For a detector whose preprocessor made its inputs, as from mmdet3d 1.1."""
    inputs = args[0] if args else options.get("batch_inputs_dict")
    if isinstance(inputs, dict) and _is_batch(inputs.get("points")):
        clouds, encoder = inputs["points"], getattr(model, "voxel_encoder", None)
        kind = getattr(getattr(model, "data_preprocessor", None), "voxel_type", "")
        if "voxels" in inputs:
            if kind in ("hard", "dynamic") and _gives_placeholders(model, clouds, inputs["voxels"]):
                inputs["voxels"] = model.data_preprocessor.voxelize(clouds, None)
        elif dense_maps.voxelizes_itself(encoder):
            counts = torch.stack([dense_maps.is_inside(encoder, x).sum() for x in clouds]).tolist()
            if dense_maps.start_batch(counts):
                dense_maps.allow_empty(model, counts, clouds, model.voxel_encoder.point_cloud_range)
    return original(model, *args, **options)


def _watch(cls: type) -> None:
    if cls.__module__.startswith("mmvoxel."):  # which count their samples rightly
        return
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and (name.endswith("voxelize") or name == "extract_feat"):
            wrap(cls, name, _extract_feat if name == "extract_feat" else _voxelize)


def _subclasses(cls: type) -> Iterator[type]:
    for each in cls.__subclasses__():
        yield each
        yield from _subclasses(each)


def watch_every_module() -> None:
    """Covers each class with one of those two methods, since projects derive from any base."""

    def define(cls: Any, **options: object) -> None:
        super(Module, cls).__init_subclass__(**options)
        _watch(cls)

    Module.__init_subclass__ = classmethod(define)  # type: ignore[assignment, method-assign]
    for each in set(_subclasses(Module)):
        _watch(each)
