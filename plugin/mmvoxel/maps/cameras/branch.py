"""The camera branch: from images to a bird's-eye-view map, by lift and splat."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...checks import as_cap
from ...data.ground import MAPTR_GROUND_Z
from ...data.views import MEAN_COLOUR, Views
from ...errors import InputError
from ...ops import bev_splat
from ...settings import prefixed, settings_for, with_defaults
from ...workflow.steps import Samples
from ..blocks import conv_block, plain_mask_head, start_with_xavier
from ..devices import in_fastest_layout, to_device, without_autocast
from .backbone import ImageBackbone
from .depth_net import DepthNet
from .frustum import DepthBins, frustum_cells
from .targets import NO_DEPTH, depth_targets, image_masks

COLOUR_SPREAD = (58.395, 57.12, 57.375)  # ImageNet's
MAX_DEPTH_BINS = 1024
SETTLED_STEPS, STRANGE_DEVIATIONS = 200, 30  # of the calibration's running statistics


class CameraOutputs(NamedTuple):
    """Of B samples, with V cameras in all."""

    bev: Tensor  # (B, width, Y, X)
    features: Tensor  # (V, width, h, w)
    depth_logits: Tensor  # (V, bins, h, w)


def _on_stripes(side: int, period: int) -> Tensor:
    """The stripes are laid on a canvas half as large again, whose middle is then cut out."""
    canvas, width = int(1.5 * side), min(max((period + 1) // 2, 1), period - 1)
    along = torch.arange(side) + (canvas - side) // 2 - int(torch.randint(period, ()))
    return (along >= 0) & (along < canvas // period * period) & (along % period < width)


def draw_grid_mask(height: int, width: int) -> Tensor:
    """(height, width): MapTR's lattice of hidden squares. About three pixels in four are True."""
    period = int(torch.randint(2, max(height, 3), ()))
    return _on_stripes(height, period)[:, None] | _on_stripes(width, period)


class CameraBranch(nn.Module):
    """No weight belongs to one camera, so any number of them runs. The defaults are MapTRv2's.

    Args:
        backbone: `ImageBackbone`'s arguments.
        depths: the least and the most depth, and the step of a bin, in metres.
        depth_blocks, aspp_channels: the size of the depth net. With 0 channels it has no ASPP.
        oversample: how many times finer than the BEV grid the pixels are splatted.
        grid_mask: the chance that a training batch is masked.
        depth_weight, mask_weight: of the losses on the lidar's depths and on the lines' pixels.
        ground_z: the height of a polyline that has no z, for that mask. With None, it is
            measured in each frame's points.
    """

    cells_below_range: Tensor

    def __init__(
        self,
        point_cloud_range: Sequence[float],
        bev_size: Sequence[int],
        width: int,
        backbone: Mapping[str, Any] | None = None,
        depths: Sequence[float] = (1.0, 35.0, 0.5),
        depth_blocks: int = 3,
        aspp_channels: int = 96,
        oversample: int = 2,
        grid_mask: float = 0.7,
        depth_weight: float = 3.0,
        mask_weight: float = 2.0,
        ground_z: float | None = MAPTR_GROUND_Z,
    ) -> None:
        super().__init__()
        is_sound = len(depths) == 3 and min(depths) > 0 and all(map(math.isfinite, depths))
        if not (is_sound and 0 < DepthBins(*depths).number <= MAX_DEPTH_BINS):
            raise InputError(
                f"depths is {depths}, but it must be a positive (least, most, step) in metres, "
                f"of 1 to {MAX_DEPTH_BINS} bins"
            )
        if not 0 <= grid_mask <= 1:
            raise InputError(f"grid_mask is {grid_mask}, but it must be a chance from 0 to 1")
        oversample = as_cap("oversample", oversample, optional=False)
        self.point_cloud_range, self.bins = point_cloud_range, DepthBins(*depths)
        self.grid_size = [side * oversample for side in bev_size]
        self.grid_mask, self.ground_z = grid_mask, ground_z
        self.depth_weight, self.mask_weight = depth_weight, mask_weight
        self.backbone = ImageBackbone(**settings_for(ImageBackbone, backbone))
        self.neck = nn.Sequential(
            nn.Conv2d(self.backbone.channels, width, 1), nn.Conv2d(width, width, 3, padding=1)
        )
        self.depth_net = DepthNet(width, self.bins.number, depth_blocks, aspp_channels)
        self.downsample = nn.Sequential(
            *(conv_block(width, width, stride=stride) for stride in (1, oversample, 1))
        )
        self.mask_head = plain_mask_head(width, 1) if mask_weight else None
        start_with_xavier(self.neck, self.depth_net, self.downsample)
        self.register_buffer("cells_below_range", torch.zeros(()))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """Weights from MapTR or from mmvoxel 0.1.0 learned with a lift that reaches one further."""
        key = f"{prefix}cells_below_range"
        if key not in state_dict and f"{prefix}depth_net.depth.weight" in state_dict:
            state_dict = {**state_dict, key: torch.ones(())}
        super()._load_from_state_dict(state_dict, prefix, *rest)

    @classmethod
    def weight_settings(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        settings = with_defaults(cls, settings)
        backbone = with_defaults(ImageBackbone, settings["backbone"])
        names = "depths", "depth_blocks", "aspp_channels", "oversample"
        return {
            **prefixed("camera_encoder", {name: settings[name] for name in names}),
            **prefixed("camera_encoder.backbone", {x: backbone[x] for x in ("name", "stages")}),
        }

    def _check_sizes(self, sizes: set[tuple[int, ...]]) -> None:
        stride = self.backbone.stride
        if len(sizes) > 1 or any(side % stride for side in min(sizes)):
            raise InputError(
                f"the images have the sizes {sorted(sizes)}, but need one, in multiples of the "
                f"backbone's stride of {stride}; set dataset.images.size"
            )

    def forward(self, views: Sequence[Views]) -> CameraOutputs:
        self._check_sizes({tuple(each.pixels.shape[2:]) for each in views})
        device = next(self.parameters()).device

        def joined(arrays: list[np.ndarray]) -> Tensor:
            return to_device(torch.from_numpy(np.concatenate(arrays)), device)

        return self.lift(
            torch.cat([x._replace(pixels=to_device(x.pixels, device)).images for x in views]),
            joined([each.pixel_to_lidar for each in views]),
            joined([each.calibration for each in views]),
            joined([np.where(x.present, at, -1).astype(np.int32) for at, x in enumerate(views)]),
            len(views),
        )

    def lift(
        self,
        images: Tensor,
        pixel_to_lidar: Tensor,
        calibration: Tensor,
        owners: Tensor,
        samples: int,
    ) -> CameraOutputs:
        """Of the batch's V cameras. An owner is a camera's sample, or -1 if it has no image."""
        self._check_sizes({tuple(images.shape[2:])})
        # Not a buffer, which mmcv 1.x would save even if it is not persistent.
        colours = to_device(torch.tensor([MEAN_COLOUR, COLOUR_SPREAD]), images.device)
        images = (images - colours[0, :, None, None]) / colours[1, :, None, None]
        if self.training and torch.rand(()) < self.grid_mask:
            images = images * to_device(draw_grid_mask(*images.shape[2:]), images.device)
        features = self.neck(self.backbone(images.contiguous(memory_format=torch.channels_last)))
        cells = frustum_cells(
            pixel_to_lidar,
            images.shape[2:],
            features.shape[2:],
            self.bins,
            self.point_cloud_range,
            self.grid_size,
            self.cells_below_range,
        )  # (V, h, w, bins)
        area, owners = math.prod(self.grid_size), owners.view(-1, 1, 1, 1)
        cells = (cells + area * owners).masked_fill((cells < 0) | (owners < 0), -1)
        dtype = self.depth_net.depth.weight.dtype
        with without_autocast(images.device) if features.dtype != dtype else nullcontext():
            features = features.to(dtype)
            logits, context = self.depth_net(features, calibration)
            feats = context.float().movedim(1, -1).flatten(0, 2)
            depth = logits.float().softmax(1).movedim(1, -1).flatten(0, 2)
            sums = bev_splat(feats, depth, cells.flatten(0, 2), area * samples)  # (B Y X, width)
            fine = sums.view(samples, *self.grid_size, -1).movedim(-1, 1)
            bev = self.downsample(in_fastest_layout(fine))
        return CameraOutputs(bev, features, logits)

    def is_new_rig(self, views: Views) -> bool:
        """A value that never varied in training has no spread, so any change in it is huge."""
        norm: Any = self.depth_net.calibration_norm
        if norm.num_batches_tracked < SETTLED_STEPS:
            return False
        mean, variance = (
            each.float().cpu().numpy() for each in (norm.running_mean, norm.running_var)
        )
        apart = np.abs(views.calibration[views.present] - mean)
        return bool((apart > STRANGE_DEVIATIONS * np.sqrt(variance + norm.eps)).any())

    def losses(self, outputs: CameraOutputs, samples: Samples) -> dict[str, Tensor]:
        device, stride, losses = outputs.bev.device, self.backbone.stride, {}
        if self.depth_weight:
            bins = torch.cat(
                [depth_targets(x["points"], x["views"], stride, self.bins) for x in samples]
            )
            logits = outputs.depth_logits.float().movedim(1, -1).flatten(0, 2)  # (pixels, bins)
            total = F.cross_entropy(
                logits, to_device(bins, device).flatten(), ignore_index=NO_DEPTH, reduction="sum"
            )
            losses["loss_depth"] = self.depth_weight * total / max(int((bins != NO_DEPTH).sum()), 1)
        if self.mask_head:
            masks = [image_masks(sample, stride, self.ground_z) for sample in samples]
            is_present = np.concatenate([x["views"].present for x in samples])
            present = torch.from_numpy(is_present).float()
            shares = to_device(present / present.sum().clamp(min=1), device)  # (V,)
            by_block = F.binary_cross_entropy_with_logits(
                self.mask_head(outputs.features).float(),
                to_device(torch.cat(masks), device),
                reduction="none",
            )
            losses["loss_image_mask"] = self.mask_weight * (by_block.mean((1, 2, 3)) * shares).sum()
        return losses
