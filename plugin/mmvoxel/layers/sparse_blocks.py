"""The blocks of a sparse encoder. Their parameter names and layout are mmdet3d's and mmcv's."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from torch import nn

from ..errors import InputError
from ..sparse import SparseConv3d, SparseConvTensor, SparseModule, SparseSequential, SubMConv3d
from ..sparse.conv import InMmcvLayout, SparseConvolution
from ..sparse.fusion import conv_norm_act
from ..sparse.norms import SyncBatchNorm


def _group_norm(channels: int, num_groups: int | None = None, **options: Any) -> nn.Module:
    if num_groups is None or channels % num_groups:
        raise InputError(
            f"norm_cfg has num_groups={num_groups}, but GN needs a number that divides each "
            f"layer's width, and one has {channels}"
        )
    return nn.GroupNorm(num_groups, channels, **options)


# For each type: its attribute prefix in a residual block (bn1, bn2), and its constructor.
NORM_TYPES: dict[str, tuple[str, Callable[..., nn.Module]]] = {
    "BN": ("bn", nn.BatchNorm1d),
    "BN1d": ("bn", nn.BatchNorm1d),
    "SyncBN": ("bn", SyncBatchNorm),
    "naiveSyncBN1d": ("bn", SyncBatchNorm),
    "GN": ("gn", _group_norm),
    "LN": ("ln", nn.LayerNorm),
}


def make_norm(norm_cfg: Mapping[str, Any], channels: int) -> nn.Module:
    options = dict(norm_cfg)
    name, trainable = options.pop("type", None), options.pop("requires_grad", True)
    if name not in NORM_TYPES:
        raise InputError(f"norm_cfg has type {name!r}, but it must be one of {list(NORM_TYPES)}")
    return NORM_TYPES[name][1](channels, **options).requires_grad_(trainable)


class EncoderConv(InMmcvLayout, SparseConv3d):
    pass


class EncoderSubMConv(InMmcvLayout, SubMConv3d):
    pass


def submanifold(in_channels: int, out_channels: int, level: int) -> SparseConvolution:
    return EncoderSubMConv(
        in_channels, out_channels, 3, padding=1, bias=False, indice_key=f"subm{level}"
    )


def conv_block(conv: SparseConvolution, norm_cfg: Mapping[str, Any]) -> SparseSequential:
    return SparseSequential(conv, make_norm(norm_cfg, conv.out_channels), nn.ReLU())


class ResidualBlock(SparseModule):
    def __init__(self, channels: int, norm_cfg: Mapping[str, Any], level: int) -> None:
        super().__init__()
        self._norm_names = []
        for number in (1, 2):
            conv, norm = submanifold(channels, channels, level), make_norm(norm_cfg, channels)
            self._norm_names.append(f"{NORM_TYPES[norm_cfg['type']][0]}{number}")
            self.add_module(f"conv{number}", conv)
            self.add_module(self._norm_names[-1], norm)
        self.relu = nn.ReLU()

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        parts: Any = self._modules
        first, second = self._norm_names
        hidden = conv_norm_act(x, parts["conv1"], parts[first], parts["relu"])
        return conv_norm_act(hidden, parts["conv2"], parts[second], parts["relu"], x.features)
