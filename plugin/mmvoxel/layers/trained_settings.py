"""The settings of a `LidarBranch` that its weights were trained for."""

from __future__ import annotations

from typing import Any, Mapping

from ..settings import prefixed, with_defaults
from .building import names_own_class
from .lidar_branch import coord_order_of
from .sparse_encoder import SparseEncoder

# These follow from the grid, or do not change what the weights compute.
_FREE = ("type", "sparse_shape", "coord_order", "return_middle_feats")


def _encoder_settings(backbone: Mapping[str, Any], coord_order: str) -> dict[str, Any]:
    settings = with_defaults(SparseEncoder, backbone)
    norm = {"eps": 1e-5, **settings.pop("norm_cfg")}
    norm["type"] = norm.get("type") if norm.get("type") in ("GN", "LN") else "BN"
    # In x, y, z, so that they still agree after `swap_axis_order`.
    step = -1 if coord_order == "zyx" else 1
    settings["encoder_paddings"] = [
        [[each] * 3 if isinstance(each, int) else list(each)[::step] for each in stage]
        for stage in settings["encoder_paddings"]
    ]
    return {**settings, **prefixed("norm_cfg", norm, "momentum", "requires_grad")}


def trained_settings(branch: Mapping[str, Any]) -> dict[str, Any]:
    """From the branch's arguments. The caps are left out, as a test may raise them."""
    voxelize, backbone = branch["voxelize"], branch["backbone"]
    order = coord_order_of(voxelize, backbone)
    if names_own_class(backbone, SparseEncoder):
        backbone = _encoder_settings(backbone, order)
    return {
        "voxel_size": voxelize["voxel_size"],
        "voxelize.point_cloud_range": voxelize["point_cloud_range"],
        "coord_order": order,
        **prefixed("voxel_encoder", branch.get("voxel_encoder") or {}, "type"),
        **prefixed("backbone", backbone, *_FREE),
    }
