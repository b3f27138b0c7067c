"""MapTRv2 with camera and lidar, for a MapTR checkout. configs/maptr/ has its config."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from mmcv.runner import auto_fp16
from torch import Tensor

from ...errors import InputError, MissingPackageError
from ...layers import LidarBranch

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

    # As in MapTR, whose fp16 checkpoints were trained on points rounded this way.
    @auto_fp16(apply_to=("points",), out_fp32=True)
    def extract_lidar_feat(self, points: Sequence[Tensor]) -> Tensor:
        """(B, C, X, Y), since MapTR's transformer transposes it."""
        return self.lidar_modal_extractor(points).transpose(2, 3)
