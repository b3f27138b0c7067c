"""The blocks of a sparse encoder. Their parameter names are mmdet3d's."""

from __future__ import annotations

from typing import Any, Mapping

from torch import Tensor, nn
from torch.nn import functional as F

from ..sparse.conv import SparseConv3d, SparseTensor, SubMConv3d

NORM_TYPES = {
    "BN": nn.BatchNorm1d,
    "BN1d": nn.BatchNorm1d,
    "SyncBN": nn.SyncBatchNorm,
    "naiveSyncBN1d": nn.SyncBatchNorm,
}


def make_norm(norm_cfg: Mapping[str, Any], channels: int) -> nn.Module:
    options = dict(norm_cfg)
    name, trainable = options.pop("type", None), options.pop("requires_grad", True)
    if name not in NORM_TYPES:
        raise ValueError(f"norm_cfg has type {name!r}, but it must be one of {list(NORM_TYPES)}")
    return NORM_TYPES[name](channels, **options).requires_grad_(trainable)


def normalize(norm: Any, features: Tensor) -> Tensor:
    """Batch norm that also takes no site or one, which have no variance of their own."""
    if isinstance(norm, nn.SyncBatchNorm) and features.is_cuda:
        return norm(features)  # every rank must take part, even with no site
    if len(features) > 1:
        return nn.BatchNorm1d.forward(norm, features)
    if norm.track_running_stats:
        features = (features - norm.running_mean) * (norm.running_var + norm.eps).rsqrt()
    return features * norm.weight + norm.bias if norm.affine else features


class ConvBlock(nn.Sequential):
    """A convolution, a norm and a ReLU."""

    def __init__(self, conv: SparseConv3d, norm_cfg: Mapping[str, Any]) -> None:
        super().__init__(conv, make_norm(norm_cfg, conv.weight.shape[4]))

    def forward(self, x: SparseTensor) -> SparseTensor:
        conv, norm = self
        x = conv(x)
        return x.with_features(F.relu_(normalize(norm, x.features)))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, norm_cfg: Mapping[str, Any]) -> None:
        super().__init__()
        self.conv1, self.bn1 = SubMConv3d(channels, channels), make_norm(norm_cfg, channels)
        self.conv2, self.bn2 = SubMConv3d(channels, channels), make_norm(norm_cfg, channels)

    def forward(self, x: SparseTensor) -> SparseTensor:
        hidden = F.relu_(normalize(self.bn1, self.conv1(x).features))
        change = normalize(self.bn2, self.conv2(x.with_features(hidden)).features)
        return x.with_features(F.relu_(change.add_(x.features)))
