"""A map model as a module of tensors alone, which is what torch's exporters take."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ..checks import check_floats, check_shape
from ..data.sweeps import POINT_COLUMNS
from ..errors import InputError
from .cameras.depth_net import CALIBRATION_WIDTH
from .model import MapTRv2

CAMERA_INPUTS = ("images", "pixel_to_lidar", "calibration")
OUTPUTS = ("scores", "labels", "polylines")


def features_of(points: Tensor, intensity_scale: float) -> Tensor:
    """What `data.sweeps.as_features` makes of a merged cloud."""
    check_floats("points", points)
    check_shape("points", points, (None, len(POINT_COLUMNS)), points)
    features = points * points.new_tensor([1, 1, 1, intensity_scale, 1])
    is_sound = features.isfinite().all(1) & (features[:, :3] != 0).any(1)
    return features.index_select(0, is_sound.nonzero().squeeze(1))


class MapInference(nn.Module):
    """A map model from one frame's raw points and images to its polylines.

    It is for `torch.export.export` and `torch.onnx.export`; docs/export.md has examples. It puts
    the model in eval mode, and ignores `mixed_precision`: wrap the call in autocast for that.

    Args:
        model: a `MapTRv2` or a `MapTRv2Lidar`.
        intensity_scale: the dataset's, which multiplies the fourth column of the points.

    Example:
        >>> from mmvoxel import MapInference, MapTRv2
        >>> model = MapTRv2(
        ...     point_cloud_range=[-8, -8, -5, 8, 8, 3],
        ...     lidar_encoder=dict(
        ...         voxelize=dict(voxel_size=[0.2, 0.2, 0.2]), backbone=dict(in_channels=5)
        ...     ),
        ...     head=dict(instances=4, points=10, layers=1),
        ... )
        >>> scores, labels, polylines = MapInference(model)(torch.randn(100, 5))
        >>> tuple(polylines.shape)
        (4, 10, 2)
    """

    def __init__(self, model: MapTRv2, intensity_scale: float = 1.0) -> None:
        super().__init__()
        if not isinstance(model, MapTRv2):
            raise InputError(f"model is a {type(model).__name__}, but it must be a MapTRv2")
        self.model, self.intensity_scale = model, float(intensity_scale)
        self.eval()

    @property
    def input_names(self) -> list[str]:
        """The arguments of `forward` that this model takes."""
        inputs = {"lidar": ("points",), "camera": CAMERA_INPUTS}
        return [name for sensor in self.model.sensors for name in inputs[sensor]]

    def forward(
        self,
        points: Tensor | None = None,
        images: Tensor | None = None,
        pixel_to_lidar: Tensor | None = None,
        calibration: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Predicts one frame. Give the inputs of the sensors that the model has, and no others.

        Args:
            points: (N, 5) float32: x, y, z, intensity as in the files, and time lag in seconds.
                Rows that are not finite, or are at exactly (0, 0, 0), are dropped.
            images: (cameras, 3, H, W) float32 RGB from 0 to 255, at the config's size.
            pixel_to_lidar: (cameras, 4, 4) float64, from (u d, v d, d, 1) to the lidar's frame.
            calibration: (cameras, 22) float32: intrinsics, image scale and mounting.

        Returns:
            `scores` (K,), `labels` (K,) int64 and `polylines` (K, P, D) in metres, by falling
            score.
        """
        given = zip(("points", *CAMERA_INPUTS), (points, images, pixel_to_lidar, calibration))
        names = [name for name, value in given if value is not None]
        if names != self.input_names:
            raise InputError(f"the model takes {self.input_names}, but was given {names}")
        bev = None
        if points is not None:
            bev = self.model.lidar_branch([features_of(points, self.intensity_scale)])
        return self._from_bev(bev, images, pixel_to_lidar, calibration)

    def _from_bev(
        self,
        bev: Tensor | None = None,
        images: Tensor | None = None,
        pixel_to_lidar: Tensor | None = None,
        calibration: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        cameras = None
        if images is not None and pixel_to_lidar is not None and calibration is not None:
            check_floats("images", images)
            check_shape("images", images, (None, 3, None, None), images)
            count = images.shape[0]
            check_shape("pixel_to_lidar", pixel_to_lidar, (count, 4, 4), images)
            check_shape("calibration", calibration, (count, CALIBRATION_WIDTH), images)
            owners = images.new_zeros(count, dtype=torch.int32)
            cameras = self.model.camera_branch.lift(images, pixel_to_lidar, calibration, owners, 1)
        outputs = self.model.head(self.model._fuse(cameras, bev))
        scores, labels, polylines = self.model._best(outputs)
        return scores[0], labels[0], polylines[0]


class DenseMapInference(MapInference):
    """All that comes after the lidar branch, whose map it takes in the place of the points."""

    forward = MapInference._from_bev  # type: ignore[assignment]
