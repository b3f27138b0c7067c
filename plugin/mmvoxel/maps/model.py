"""The whole model, from points to polylines."""

from __future__ import annotations

import contextlib
from typing import Any, ContextManager, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..data.polylines import DIRECTED_CLASSES, MAPTR_CLASSES, Polylines
from ..errors import InputError
from ..layers import LidarBranch
from ..layers.branch_meaning import branch_meaning
from ..settings import prefixed, settings_for, with_defaults
from .base import MapModel, Samples
from .devices import to_device
from .head import HeadOutputs, MapHead
from .losses import LossConfig, QueryGroup, polyline_losses
from .neck import BevNeck, conv_block
from .targets import draw_mask, make_targets


class MapTRv2Lidar(MapModel):
    """A lidar-only MapTRv2. The voxel grid, the BEV grid and the head follow from the range.

    Calling it on a list of `MapDataset` items gives a dict of losses. `predict` gives polylines.
    It needs the `maps` extra. A subclass that is registered with a host trains like this class.

    Args:
        point_cloud_range: x_min, y_min, z_min, x_max, y_max, z_max.
        lidar_encoder: `LidarBranch`'s arguments, without the range.
        classes: the class names, in label order.
        bev_resolution: the size of a BEV cell, in metres.
        neck: `BevNeck`'s `channels` and `convs`. Add `in_channels` for a host's middle encoder.
        head: `MapHead`'s arguments.
        loss: the fields of `LossConfig`.
        mixed_precision: run under autocast, in float16 on CUDA and bfloat16 on the CPU.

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

    sensors = ("lidar",)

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
        super().__init__()
        self.point_cloud_range = box = [float(edge) for edge in point_cloud_range]
        self.classes = list(classes)
        self.mixed_precision = mixed_precision
        self.loss_config = LossConfig(**settings_for(LossConfig, loss))
        self.lidar_branch = LidarBranch(**_branch_settings(lidar_encoder, box))
        self.bev_size = [max(1, round((box[3 + i] - box[i]) / bev_resolution)) for i in (1, 0)]
        self.head = MapHead(len(self.classes), **settings_for(MapHead, head))
        self.dims = self.head.dims
        width, neck = self.head.width, settings_for(BevNeck, neck)
        if "in_channels" not in neck:
            neck["in_channels"] = self.lidar_branch.backbone.bev_channels
        self.neck = BevNeck(out_channels=width, bev_size=self.bev_size, **neck)
        planes = len(self.classes) if self.loss_config.mask_per_class else 1
        self.mask_head = (
            nn.Sequential(conv_block(width, width // 2, kernel=1), nn.Conv2d(width // 2, planes, 1))
            if self.loss_config.mask
            else None
        )

    @classmethod
    def meaning(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Of the arguments in `settings`, those that trained weights depend on."""
        settings = with_defaults(cls, settings)
        box = list(settings["point_cloud_range"])
        return {
            "map_classes": settings["classes"],
            "point_cloud_range": box,
            "bev_resolution": settings["bev_resolution"],
            **branch_meaning(_branch_settings(settings["lidar_encoder"], box)),
            **prefixed("neck", with_defaults(BevNeck, settings["neck"])),
            **prefixed("head", with_defaults(MapHead, settings["head"]), "dropout"),
        }

    def _precision(self) -> ContextManager[Any]:
        if not self.mixed_precision:
            return contextlib.nullcontext()
        if hasattr(torch, "autocast"):
            return torch.autocast(self.device.type)
        if self.device.type != "cuda":
            raise InputError("mixed_precision on a CPU needs torch 1.10; leave it and --amp out")
        return torch.cuda.amp.autocast()

    def _bev(self, clouds: Sequence[Tensor]) -> Tensor:
        return self.neck(self.lidar_branch([to_device(cloud, self.device) for cloud in clouds]))

    def _origin_and_extent(self) -> tuple[Tensor, Tensor]:
        low, high = to_device(torch.tensor(self.point_cloud_range), self.device).view(2, 3)
        return low[: self.head.dims], (high - low)[: self.head.dims]

    def forward(self, samples: Samples) -> dict[str, Tensor]:
        """The losses by name, each a scalar, on `samples`, a list of `MapDataset` items."""
        with self._precision():
            bev = self._bev([sample["points"] for sample in samples])
            outputs = self.head(bev)
            mask_logits = self.mask_head(bev).float() if self.mask_head else None
        truths = [sample["polylines"] for sample in samples]
        losses = self._polyline_losses(outputs, truths)
        if mask_logits is not None:
            losses["loss_mask"] = self._mask_loss(mask_logits, truths)
        return losses

    def _polyline_losses(
        self, outputs: HeadOutputs, truths: Sequence[Polylines]
    ) -> dict[str, Tensor]:
        head, config = self.head, self.loss_config
        directed = [label for label, name in enumerate(self.classes) if name in DIRECTED_CLASSES]
        box = self.point_cloud_range
        targets = [make_targets(truth, box, head.points, head.dims, directed) for truth in truths]
        groups = [QueryGroup(slice(head.instances))]
        if outputs.logits.shape[2] > head.instances:
            groups.append(QueryGroup(slice(head.instances, None), config.one_to_many_repeats))
        _, extent = self._origin_and_extent()
        losses, *extra = polyline_losses(outputs, targets, extent, config, groups)
        for more in extra:
            losses["loss_one2many"] = config.one_to_many * torch.stack(list(more.values())).sum()
        return losses

    def _mask_loss(self, logits: Tensor, truths: Sequence[Polylines]) -> Tensor:
        config, box = self.loss_config, self.point_cloud_range
        masks = [
            draw_mask(truth, box, self.bev_size, logits.shape[1], config.mask_thickness)
            for truth in truths
        ]
        positive_weight = logits.new_full((), config.mask_positive_weight)
        return config.mask * F.binary_cross_entropy_with_logits(
            logits,
            to_device(torch.stack(masks), self.device).to(logits.dtype),
            pos_weight=positive_weight,
        )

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
        with self.evaluating(), self._precision():
            outputs = self.head(self._bev(clouds))
        origin, extent = self._origin_and_extent()
        count, classes = self.head.instances, len(self.classes)
        chances = outputs.logits[-1].sigmoid()  # (batch, instances, classes)
        scores, pairs = chances.flatten(1).topk(count)  # (batch, instances)
        in_metres = outputs.points[-1] * extent + origin  # (batch, instances, points, dims)
        arrays = (each.cpu().numpy() for each in (in_metres, pairs, scores))
        return [
            Polylines(list(lines[best // classes]), best % classes, confidence)
            for lines, best, confidence in zip(*arrays)
        ]


def _branch_settings(lidar_encoder: Mapping[str, Any], box: list[float]) -> dict[str, Any]:
    options = settings_for(LidarBranch, lidar_encoder)
    options["voxelize"] = {"point_cloud_range": box, **options["voxelize"]}
    own_range = list(options["voxelize"]["point_cloud_range"])
    if own_range[:2] + own_range[3:5] != box[:2] + box[3:5]:
        raise InputError(
            f"the voxelizer's point_cloud_range {own_range} differs in x or y from the model's "
            f"{box}; leave it out"
        )
    return options
