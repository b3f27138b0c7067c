"""MapTRv2 with camera and lidar, for a MapTR checkout. configs/maptr/ has its config."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import torch
from mmcv.runner import auto_fp16
from torch import Tensor

from ..errors import InputError, MissingPackageError
from ..layers import LidarBranch

try:
    from projects.mmdet3d_plugin.maptr.detectors.maptrv2 import MapTRv2
except ModuleNotFoundError as error:
    if not (error.name or "").startswith("projects"):
        raise
    raise MissingPackageError(
        "mmvoxel.MapTRv2Fusion extends MapTR's own detector, which Python cannot find. Run from a "
        "checkout of MapTR's `maptrv2` branch, with its root on PYTHONPATH."
    ) from error


class MapTRv2Fusion(MapTRv2):
    """MapTRv2 on `LidarBranch`, which takes empty samples. Its arguments and keys are MapTR's."""

    def __init__(
        self, *args: Any, lidar_encoder: Mapping[str, Any], modality: str = "fusion", **options: Any
    ) -> None:
        if modality != "fusion":
            raise InputError(f"modality is {modality!r}; use 'fusion', or type='MapTRv2'")
        super().__init__(*args, modality=modality, lidar_encoder=None, **options)
        order = lidar_encoder["backbone"].get("coord_order", "xyz")
        voxelize = {"coord_order": order, **lidar_encoder["voxelize"]}
        self.lidar_modal_extractor = LidarBranch(**{**lidar_encoder, "voxelize": voxelize})
        ours, heads = list(voxelize["point_cloud_range"]), list(self.pts_bbox_head.pc_range)
        if ours[:2] + ours[3:5] != heads[:2] + heads[3:5]:
            raise InputError(
                f"the lidar's point_cloud_range {ours} differs in x or y from the head's {heads}, "
                "so its map would be stretched; give both the same"
            )

    @auto_fp16(apply_to=(), out_fp32=True)
    def extract_lidar_feat(self, points: Sequence[Tensor]) -> Tensor:
        """(B, C, X, Y), since MapTR's transformer transposes it."""
        if self.fp16_enabled:
            points = list(map(_rounded, points))
        return self.lidar_modal_extractor(points).transpose(2, 3)


def _rounded(points: Tensor) -> Tensor:
    """To float16, as MapTR's checkpoints were trained. A value too large stays, for the warning."""
    rounded = points.half().to(points.dtype)
    return torch.where(rounded.isinf(), points, rounded)
