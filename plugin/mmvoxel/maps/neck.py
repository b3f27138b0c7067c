"""Turns the branches' maps into the BEV features that the decoder samples."""

from __future__ import annotations

from typing import Sequence

from torch import Tensor, nn

from ..ops.sampling import resize
from .blocks import conv_block, start_with_xavier
from .devices import in_fastest_layout


class Fuser(nn.Module):
    """MapTRv2's: one convolution on the BEV grid."""

    def __init__(self, in_channels: int, out_channels: int, bev_size: Sequence[int]) -> None:
        super().__init__()
        self.bev_size, self.fuse = bev_size, conv_block(in_channels, out_channels)
        start_with_xavier(self)

    def forward(self, bev: Tensor) -> Tensor:
        return self.fuse(in_fastest_layout(resize(bev, self.bev_size, "bicubic")))


class BevNeck(nn.Module):
    """A small U-Net. Its coarse levels carry a line across the gaps between lidar rings.

    Args:
        channels: the width of each level; every one after the first halves the resolution.
        convs: the convolutions a level, on the way down.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        bev_size: Sequence[int],
        channels: Sequence[int] = (128, 256),
        convs: int = 2,
    ) -> None:
        super().__init__()
        self.bev_size = tuple(bev_size)
        self.down = nn.ModuleList(
            nn.Sequential(
                conv_block(before, width, stride=2 if level else 1),
                *(conv_block(width, width) for _ in range(convs - 1)),
            )
            for level, (before, width) in enumerate(zip([in_channels, *channels], channels))
        )
        self.lift = nn.ModuleList(
            conv_block(coarse, fine, kernel=1) for fine, coarse in zip(channels, channels[1:])
        )
        self.output = conv_block(channels[0], out_channels)

    def forward(self, bev: Tensor) -> Tensor:
        levels = []
        for stage in self.down:
            bev = stage(bev)
            levels.append(bev)
        for finer, lift in reversed(list(zip(levels, self.lift))):
            bev = finer + resize(lift(bev), finer.shape[2:])
        return self.output(in_fastest_layout(resize(bev, self.bev_size)))
