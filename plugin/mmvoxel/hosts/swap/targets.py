"""Which extensions each target has, and what mmvoxel offers for each."""

from __future__ import annotations

import functools

from ... import voxel_layer
from ...errors import MissingPackageError
from . import (
    bev_pool_ext,
    iou3d_cuda,
    iou3d_nms_cuda,
    mmcv_ext,
    roiaware_pool3d_cuda,
    sparse_conv_ext,
)
from .extensions import BEVFUSION_PROJECT, FORK, MAPTR_ATTENTION, MMCV, Extension, extensions_under
from .offer import Offer

# By target: its axis order, and where its voxel ops may be.
TARGETS = {
    "mmcv": ("zyx", (MMCV,)),
    "mmdet3d0": ("zyx", (FORK,)),
    "maptr": ("xyz", (FORK,)),
    "bevfusion": ("xyz", (FORK, BEVFUSION_PROJECT)),
    "spconv": ("zyx", ()),
}
_OFFERS = {
    "_ext": mmcv_ext.OFFER,
    "bev_pool_ext": bev_pool_ext.OFFER,
    "iou3d_cuda": iou3d_cuda.OFFER,
    "iou3d_nms_cuda": iou3d_nms_cuda.OFFER,
    "roiaware_pool3d_cuda": roiaware_pool3d_cuda.OFFER,
    "sparse_conv_ext": sparse_conv_ext.OFFER,
}


def offer_for(extension: Extension, order: str) -> Offer:
    """It has no functions for an extension that mmvoxel can only let be imported."""
    name = extension.name.rpartition(".")[2]
    if name != "voxel_layer":
        return _OFFERS.get(name) or Offer("", {})
    functions = {
        each: functools.partial(getattr(voxel_layer, each), coord_order=order)
        for each in voxel_layer.__all__
    }
    return Offer("voxelization", dict(functions), always=functions)


def voxel_extensions(target: str) -> list[Extension]:
    names = TARGETS[target][1]
    found = [each for each in map(Extension.find, names) if each]
    if names and not found:
        packages = " or ".join(name.rpartition(".")[0] for name in names)
        hint = " For mmdet3d 1.0.0rc1 or later, the target is 'mmcv'."
        hint = " For mmcv, run: pip install 'mmcv-lite<2.2'" if target == "mmcv" else hint
        raise MissingPackageError(
            f"The target {target!r} is not here: Python cannot find {packages}. Install that "
            f"project, or put its folder on PYTHONPATH.{hint}"
        )
    return found


def other_extensions(target: str, voxel_ops: list[Extension]) -> list[Extension]:
    """The rest of a project's. A fork also needs mmcv's to import."""
    if target == "mmcv":
        return []
    if target == "spconv":
        return extensions_under("pcdet.ops")
    packages = (each.name.rpartition(".voxel.")[0] for each in voxel_ops)
    found = [each for package in packages for each in extensions_under(package)]
    if target == "maptr":
        found.append(Extension(MAPTR_ATTENTION, None))
    mmcv = Extension.find(MMCV)
    return [*found, mmcv] if mmcv and not mmcv.load() else found
