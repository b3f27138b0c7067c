"""The map model on lidar alone, with the arguments and the weights of release 0.1.0."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import torch
from torch import Tensor

from ..data.polylines import MAPTR_CLASSES, Polylines
from ..workflow.steps import Samples
from .model import MapTRv2


class MapTRv2Lidar(MapTRv2):
    """A lidar-only MapTRv2. The voxel grid, the BEV grid and the head follow from the range.

    Calling it on a list of `MapDataset` items gives a dict of losses. `predict` gives polylines.
    It needs the `maps` extra. A subclass that is registered with mmcv or mmengine
    trains like this class.

    Args:
        point_cloud_range: x_min, y_min, z_min, x_max, y_max, z_max.
        lidar_encoder: `LidarBranch`'s arguments, without the range.
        classes: the class names, in label order.
        bev_resolution: the size of a BEV cell, in metres.
        neck: `BevNeck`'s `channels` and `convs`. Add `in_channels` for an encoder of mmdet3d's.
        head: `MapHead`'s arguments.
        loss: the fields of `LossConfig`.
        mixed_precision: run the branch and the neck under autocast, in float16 on CUDA and
            bfloat16 on the CPU.

    Example:
        >>> from mmvoxel import MapTRv2Lidar
        >>> model = MapTRv2Lidar(
        ...     point_cloud_range=[-8, -8, -5, 8, 8, 3],
        ...     lidar_encoder=dict(
        ...         voxelize=dict(voxel_size=[0.2, 0.2, 0.2]), backbone=dict(in_channels=5)
        ...     ),
        ...     head=dict(instances=4, points=10, layers=1),
        ... )
        >>> (found,) = model.predict([torch.randn(100, 5)])
        >>> len(found.lines), found.lines[0].shape
        (4, (10, 2))
    """

    def __init__(
        self,
        point_cloud_range: Sequence[float],
        lidar_encoder: Mapping[str, Any],
        classes: Sequence[str] = MAPTR_CLASSES,
        bev_resolution: float = 0.3,
        neck: Mapping[str, Any] | None = None,
        head: Mapping[str, Any] | None = None,
        loss: Mapping[str, Any] | None = None,
        mixed_precision: bool = False,
    ) -> None:
        super().__init__(
            point_cloud_range,
            lidar_encoder,
            None,
            classes,
            bev_resolution,
            neck or {},
            head,
            loss,
            mixed_precision,
        )

    @classmethod
    def meaning(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Of the arguments in `settings`, those that trained weights depend on."""
        return super().meaning({**settings, "neck": settings.get("neck") or {}})

    def predict_samples(self, samples: Samples) -> list[Polylines]:
        """`predict` on `samples`, a list of `MapDataset` items."""
        return self.predict([sample["points"] for sample in samples])

    @torch.no_grad()
    def predict(self, clouds: Sequence[Tensor]) -> list[Polylines]:
        """Predicts in eval mode, whatever mode the model is in.

        Args:
            clouds: (N, 5) tensors of x, y, z, scaled intensity and time lag.

        Returns:
            For each cloud, the best `head.instances` pairs of an instance and a class, by falling
            score: `lines`, each (points, dims) in metres, and their `labels` and `scores`.
        """
        return super().predict_samples([{"points": cloud} for cloud in clouds])


MAP_MODELS = (MapTRv2, MapTRv2Lidar)
