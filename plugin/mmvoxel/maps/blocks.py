"""Small pieces that several parts of the model are made of."""

from __future__ import annotations

from torch import nn


def conv_block(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Module:
    padding = kernel // 2 * dilation
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def plain_mask_head(width: int, planes: int) -> nn.Module:
    """MapTRv2's, for the BEV map and for the images."""
    return nn.Sequential(
        nn.Conv2d(width, width, 3, padding=1, bias=False), nn.ReLU(), nn.Conv2d(width, planes, 1)
    )


def start_with_xavier(*modules: nn.Module) -> None:
    for weight in (each for module in modules for each in module.parameters() if each.dim() > 1):
        nn.init.xavier_uniform_(weight)
