"""The whole model, from points and images to polylines."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from typing import Any, ContextManager, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..data.polylines import DIRECTED_CLASSES, MAPTR_CLASSES, Polylines
from ..diagnostics.camera_faults import NEW_RIG
from ..errors import InputError
from ..layers import LidarBranch
from ..layers.trained_settings import trained_settings
from ..ops.sampling import resize
from ..progress import warn
from ..settings import prefixed, settings_for, with_defaults
from ..workflow.steps import RunnerSteps, Samples
from .blocks import conv_block, plain_mask_head
from .cameras.branch import CameraBranch, CameraOutputs
from .devices import cpu_has_bfloat16, in_fastest_layout, to_device, without_autocast
from .head import HeadOutputs, MapHead, variant_of
from .losses import LossConfig, QueryGroup, polyline_losses
from .neck import BevNeck, Fuser
from .targets import draw_mask, make_targets


class MapTRv2(RunnerSteps, nn.Module):
    """MapTRv2 on cameras, lidar or both. Every grid and the head follow from the range.

    Calling it on a list of `MapDataset` items gives a dict of losses, and `predict_samples` gives
    polylines. It needs the `maps` extra, and for cameras the `cameras` extra.

    Args:
        point_cloud_range: x_min, y_min, z_min, x_max, y_max, z_max.
        lidar_encoder: `LidarBranch`'s arguments, without the range; or None for no lidar.
        camera_encoder: the camera branch's settings, of docs/cameras.md; or None for no cameras.
        classes: the class names, in label order.
        bev_resolution: the size of a BEV cell, in metres.
        neck: a U-Net on the branches' maps, by `channels` and `convs`. With None, as in MapTRv2,
            one convolution fuses them, and the cameras' map alone is used as it is.
        head: `MapHead`'s arguments. With no `variant`, it is MapTRv2's head, or that of the
            weights that are loaded.
        loss: the fields of `LossConfig`.
        mixed_precision: run the backbones and the neck under autocast, in float16 on CUDA and
            bfloat16 on a CPU that has it. Any other CPU keeps float32, with a warning.

    Example:
        >>> from mmvoxel import MapTRv2
        >>> model = MapTRv2(
        ...     point_cloud_range=[-8, -8, -5, 8, 8, 3],
        ...     lidar_encoder=dict(
        ...         voxelize=dict(voxel_size=[0.2, 0.2, 0.2]), backbone=dict(in_channels=5)
        ...     ),
        ...     head=dict(instances=4, points=10, layers=1),
        ... )
        >>> (found,) = model.predict_samples([{"points": torch.randn(100, 5)}])
        >>> model.sensors, len(found.lines), found.lines[0].shape
        (['lidar'], 4, (10, 2))
    """

    def __init__(
        self,
        point_cloud_range: Sequence[float],
        lidar_encoder: Mapping[str, Any] | None = None,
        camera_encoder: Mapping[str, Any] | None = None,
        classes: Sequence[str] = MAPTR_CLASSES,
        bev_resolution: float = 0.3,
        neck: Mapping[str, Any] | None = None,
        head: Mapping[str, Any] | None = None,
        loss: Mapping[str, Any] | None = None,
        mixed_precision: bool = False,
    ) -> None:
        super().__init__()
        self.sensors = _sensors(lidar=lidar_encoder, camera=camera_encoder)
        if not self.sensors:
            raise InputError("the model needs a lidar_encoder, a camera_encoder or both")
        self.point_cloud_range = box = [float(edge) for edge in point_cloud_range]
        self.classes = list(classes)
        self.mixed_precision = mixed_precision
        self.loss_config = LossConfig(**settings_for(LossConfig, loss))
        self.lidar_branch: Any = None
        if lidar_encoder is not None:
            self.lidar_branch = LidarBranch(**_branch_settings(lidar_encoder, box))
        self.bev_size = [max(1, round((box[3 + i] - box[i]) / bev_resolution)) for i in (1, 0)]
        self._head_settings = settings_for(MapHead, head)
        self.head = MapHead(len(self.classes), **self._head_settings)
        self.dims = self.head.dims
        self.camera_branch: Any = None
        self.ground_z: float | None = None  # of flat polylines in images; None goes by the points
        if camera_encoder is not None:
            for name in ("point_cloud_range", "bev_size", "width"):
                if name in camera_encoder:
                    raise InputError(f"camera_encoder.{name} follows from the model; leave it out")
            options = settings_for(CameraBranch, camera_encoder)
            self.camera_branch = CameraBranch(box, self.bev_size, self.head.width, **options)
            self.ground_z = self.camera_branch.ground_z
        self.neck = self._build_neck(neck)
        self.mask_head = self._build_mask_head() if self.loss_config.mask else None

    def _build_neck(self, neck: Mapping[str, Any] | None) -> nn.Module:
        width, options = self.head.width, settings_for(BevNeck, neck)
        if "in_channels" not in options:
            from_lidar = self.lidar_branch.backbone.bev_channels if self.lidar_branch else 0
            options["in_channels"] = from_lidar + (width if self.camera_branch else 0)
        if neck is not None:
            return BevNeck(out_channels=width, bev_size=self.bev_size, **options)
        if self.lidar_branch:
            return Fuser(options["in_channels"], width, self.bev_size)
        return nn.Identity()

    def _build_mask_head(self) -> nn.Module:
        width = self.head.width
        planes = len(self.classes) if self.loss_config.mask_per_class else 1
        if not self.head.is_light:
            return plain_mask_head(width, planes)
        return nn.Sequential(
            conv_block(width, width // 2, kernel=1), nn.Conv2d(width // 2, planes, 1)
        )

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **options: Any
    ) -> None:
        variant = variant_of(state_dict, f"{prefix}head.")
        is_other = variant and (variant == "light") != self.head.is_light
        if variant and is_other and "variant" not in self._head_settings:
            self._change_head(variant)
        super()._load_from_state_dict(state_dict, prefix, *args, **options)

    def _change_head(self, variant: str) -> None:
        like, replaced = self.head.point_embedding.data, weakref.ref(self.head.point_embedding)
        head = MapHead(len(self.classes), **self._head_settings, variant=variant)
        self.head = head.to(like).train(self.training)
        if self.mask_head:
            self.mask_head = self._build_mask_head().to(like).train(self.training)
        if replaced() is not None:  # an optimizer has it, and would never train the new one
            raise InputError(
                f"the weights are of the {variant!r} head, but the model is already in use with "
                f"the other; build it with head=dict(variant={variant!r})"
            )

    @classmethod
    def meaning(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Of the arguments in `settings`, those that trained weights depend on."""
        settings = with_defaults(cls, settings)
        box = list(settings["point_cloud_range"])
        lidar, camera, neck = map(settings.get, ("lidar_encoder", "camera_encoder", "neck"))
        return {
            "map_classes": settings["classes"],
            "point_cloud_range": box,
            "bev_resolution": settings["bev_resolution"],
            "sensors": _sensors(lidar=lidar, camera=camera),
            **({} if lidar is None else trained_settings(_branch_settings(lidar, box))),
            **({} if camera is None else CameraBranch.weight_settings(camera)),
            **({} if neck is None else prefixed("neck", with_defaults(BevNeck, neck))),
            **prefixed("head", with_defaults(MapHead, settings["head"]), "dropout"),
        }

    def load_pretrained(self) -> str | None:
        """Loads the image backbone's `pretrained` weights, unless a state dict gave it some."""
        return self.camera_branch.backbone.load_pretrained() if self.camera_branch else None

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode for the block. Afterwards each module has the mode that it had before."""
        training = [module for module in self.modules() if module.training]
        if training:
            self.eval()
        try:
            yield
        finally:
            for module in training:
                module.training = True

    def _precision(self) -> ContextManager[Any]:
        if not self.mixed_precision:
            return contextlib.nullcontext()
        is_on_cpu = self.device.type == "cpu"
        if is_on_cpu and not hasattr(torch, "autocast"):
            raise InputError("mixed_precision on a CPU needs torch 1.10; leave it and --amp out")
        if is_on_cpu and not cpu_has_bfloat16():
            warn("this CPU has no bfloat16, so mixed precision uses float32, which is faster here")
            return contextlib.nullcontext()
        if hasattr(torch, "autocast"):
            return torch.autocast(self.device.type)
        return torch.cuda.amp.autocast()

    def _bev(self, samples: Samples) -> tuple[Tensor, CameraOutputs | None]:
        """The (B, width, Y, X) map that the head reads, and what the cameras gave on the way."""
        if isinstance(samples, Tensor) or any(isinstance(each, Tensor) for each in samples):
            raise TypeError("the model takes dataset items; for tensors, use MapInference(model)")
        cameras = lidar = None
        if self.camera_branch:
            if not all("views" in sample for sample in samples):
                raise InputError("the model has cameras, but a sample has none; set dataset.images")
            cameras = self.camera_branch([sample["views"] for sample in samples])
        if self.lidar_branch:
            lidar = self.lidar_branch([to_device(each["points"], self.device) for each in samples])
        return self._fuse(cameras, lidar).to(self.head.point_embedding.dtype), cameras

    def _fuse(self, cameras: CameraOutputs | None, lidar: Tensor | None) -> Tensor:
        maps = [cameras.bev] if cameras else []
        if lidar is not None:
            maps.append(resize(lidar, self.bev_size, "bicubic") if cameras else lidar)
        return self.neck(in_fastest_layout(torch.cat(maps, 1) if maps[1:] else maps[0]))

    def _origin_and_extent(self) -> tuple[Tensor, Tensor]:
        low, high = to_device(torch.tensor(self.point_cloud_range), self.device).view(2, 3)
        return low[: self.head.dims], (high - low)[: self.head.dims]

    def forward(self, samples: Samples) -> dict[str, Tensor]:
        """The losses by name, each a scalar, on `samples`, a list of `MapDataset` items."""
        with self._precision():
            bev, cameras = self._bev(samples)
        with without_autocast(self.device):  # which mmengine's AmpOptimWrapper turns on for all
            outputs = self.head(bev)
            mask_logits = self.mask_head(bev).float() if self.mask_head else None
            of_cameras = self.camera_branch.losses(cameras, samples) if cameras else {}
        truths = [sample["polylines"] for sample in samples]
        losses = self._polyline_losses(outputs, truths)
        if mask_logits is not None:
            losses["loss_mask"] = self._mask_loss(mask_logits, truths)
        return {**losses, **of_cameras}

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
        if extra:
            total = torch.stack(list(extra[0].values())).sum()
            losses["loss_one2many"] = config.one_to_many * total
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

    @torch.no_grad()
    def predict_samples(self, samples: Samples) -> list[Polylines]:
        """Predicts `samples`, a list of `MapDataset` items, in eval mode whatever the model's mode.

        For each, it gives the best `head.instances` pairs of an instance and a class, by falling
        score: `lines`, each (points, dims) in metres, and their `labels` and `scores`.
        """
        with self.evaluating():
            with self._precision():
                bev, _ = self._bev(samples)
            with without_autocast(self.device):
                outputs = self.head(bev)
        if self.camera_branch and any(self.camera_branch.is_new_rig(x["views"]) for x in samples):
            warnings.warn(NEW_RIG, stacklevel=2)
        arrays = (each.cpu().numpy() for each in self._best(outputs))
        return [Polylines(list(lines), labels, scores) for scores, labels, lines in zip(*arrays)]

    def _best(self, outputs: HeadOutputs) -> tuple[Tensor, Tensor, Tensor]:
        """Scores and labels, (batch, K), and (batch, K, points, dims) polylines in metres."""
        origin, extent = self._origin_and_extent()
        count, classes = self.head.instances, len(self.classes)
        chances = outputs.logits[-1].sigmoid()  # (batch, instances, classes)
        scores, pairs = chances.flatten(1).topk(count)
        in_metres = outputs.points[-1] * extent + origin  # (batch, instances, points, dims)
        instances = pairs.div(classes, rounding_mode="floor")[..., None, None]
        return scores, pairs % classes, in_metres.gather(1, instances.expand_as(in_metres))


def _sensors(**encoders: Mapping[str, Any] | None) -> list[str]:
    return [name for name, settings in encoders.items() if settings is not None]


def _branch_settings(lidar_encoder: Mapping[str, Any], box: list[float]) -> dict[str, Any]:
    options = settings_for(LidarBranch, lidar_encoder)
    given = options["voxelize"].get("point_cloud_range")
    own_range = list(box if given is None else given)
    options["voxelize"] = {**options["voxelize"], "point_cloud_range": own_range}
    if own_range[:2] + own_range[3:5] != box[:2] + box[3:5]:
        raise InputError(
            f"the voxelizer's point_cloud_range {own_range} differs in x or y from the model's "
            f"{box}; set it to None, or leave it out"
        )
    return options
