"""pointnet2_ops 3.0: its functions with their gradients, and PointNet++'s layers.

Points are (B, N, 3), and features are (B, C, N). The layers' attributes name their weights.
"""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ..extensions import pointnet2 as ext
from ..package_swap import Package
from ..shims import by_name


class _Gather(torch.autograd.Function):
    """As in the original, the weights get no gradient."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, idx: Tensor, weight: Tensor | None) -> Tensor:
        ctx.count = features.shape[2]
        ctx.save_for_backward(idx, weight)
        if weight is None:
            return ext.group_points(features, idx)
        return ext.three_interpolate(features, idx, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (gradient,), (idx, weight) = gradients, ctx.saved_tensors
        if weight is None:
            return ext.group_points_grad(gradient, idx, ctx.count), None, None
        return ext.three_interpolate_grad(gradient, idx, weight, ctx.count), None, None


def grouping_operation(features: Tensor, idx: Tensor) -> Tensor:
    return _Gather.apply(features, idx, None)


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return _Gather.apply(features, idx, weight)


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    return ext.ball_query(new_xyz, xyz, radius, nsample)


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    squared_distances, idx = ext.three_nn(unknown, known)
    return squared_distances.sqrt_(), idx


class QueryAndGroup(nn.Module):
    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = radius, nsample, use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        if features is None and not self.use_xyz:
            raise ValueError("there is nothing to group; pass features, or set use_xyz")
        idx = ball_query(self.radius, self.nsample, xyz, new_xyz)
        parts = [] if features is None else [grouping_operation(features, idx)]
        if self.use_xyz:
            members = grouping_operation(xyz.transpose(1, 2), idx)
            parts.insert(0, members - new_xyz.transpose(1, 2)[..., None])
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


class GroupAll(nn.Module):
    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(self, xyz: Tensor, new_xyz: object, features: Tensor | None = None) -> Tensor:
        whole = xyz.transpose(1, 2)
        if features is not None:
            whole = torch.cat([whole, features], 1) if self.use_xyz else features
        return whole[:, :, None]


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in zip(mlp_spec, mlp_spec[1:]):
        norms = [nn.BatchNorm2d(after)] if bn else []
        layers += [nn.Conv2d(before, after, 1, bias=not bn), *norms, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class PointnetSAModuleMSG(nn.Module):
    """Set abstraction at several radii. With no `npoint`, the whole cloud is one group."""

    def __init__(
        self,
        npoint: int | None,
        radii: Sequence[Any],
        nsamples: Sequence[Any],
        mlps: Sequence[list[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        if not len(radii) == len(nsamples) == len(mlps):
            raise ValueError("radii, nsamples and mlps must be of one length")
        self.npoint, self.groupers, self.mlps = npoint, nn.ModuleList(), nn.ModuleList()
        for radius, nsample, widths in zip(radii, nsamples, mlps):
            if use_xyz:
                widths[0] += 3  # in the caller's list too, as in the original
            self.mlps.append(build_shared_mlp(widths, bn))
            self.groupers.append(
                GroupAll(use_xyz) if npoint is None else QueryAndGroup(radius, nsample, use_xyz)
            )

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        centres = None
        if self.npoint is not None:
            picks = ext.furthest_point_sampling(xyz, self.npoint)
            centres = grouping_operation(xyz.transpose(1, 2), picks).transpose(1, 2).contiguous()
        scales = zip(self.groupers, self.mlps)
        pooled = [mlp(group(xyz, centres, features)).max(3).values for group, mlp in scales]
        return centres, torch.cat(pooled, 1)


class PointnetSAModule(PointnetSAModuleMSG):
    def __init__(
        self,
        mlp: list[int],
        npoint: int | None = None,
        radius: float | None = None,
        nsample: int | None = None,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Carries features from the known points to the others, by inverse distance."""

    def __init__(self, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self,
        unknown: Tensor,
        known: Tensor | None,
        unknow_feats: Tensor | None,
        known_feats: Tensor,
    ) -> Tensor:
        if known is None:
            carried = known_feats.expand(-1, -1, unknown.shape[1])
        else:
            distances, idx = three_nn(unknown, known)
            weight = 1 / (distances + 1e-8)
            carried = three_interpolate(known_feats, idx, weight / weight.sum(2, keepdim=True))
        if unknow_feats is not None:
            carried = torch.cat([carried, unknow_feats], 1)
        return self.mlp(carried[..., None])[..., 0]


_UTILS = {
    **by_name(grouping_operation, three_interpolate, ball_query, three_nn, QueryAndGroup, GroupAll),
    "furthest_point_sample": ext.furthest_point_sampling,
    "gather_operation": grouping_operation,
}
_LAYERS = by_name(build_shared_mlp, PointnetSAModuleMSG, PointnetSAModule, PointnetFPModule)
POINTNET2_OPS = Package(
    "pointnet2_ops",
    {
        "pointnet2_ops": {"__version__": "3.0.0"},
        "pointnet2_ops._ext": ext.FUNCTIONS,
        "pointnet2_ops.pointnet2_utils": _UTILS,
        "pointnet2_ops.pointnet2_modules": _LAYERS,
    },
    may_be_vendored=True,
)
