"""The lidar branch: from point clouds to a bird's-eye-view map."""

from __future__ import annotations

from typing import Any, Mapping, Sequence, Union

import torch
from torch import Tensor, nn

from ..checks import LARGEST_INDEX, as_clouds
from ..errors import InputError
from ..ops import VoxelGrid
from ..ops.grid import COORD_ORDERS
from .axis_order import order_read_by
from .building import build, names_own_class
from .finite_rows import blank_unless_finite, finite_rows
from .sparse_encoder import SparseEncoder
from .voxel_encoders import MeanVoxelEncoder
from .voxelization import Voxelization

Part = Union[Mapping[str, Any], nn.Module]


class LidarBranch(nn.Module):
    """Turns point clouds into a bird's-eye-view map: voxelizer, voxel encoder, middle encoder.

    The constructor checks that the three parts agree on the grid and the axis order. If neither
    `voxelize` nor `backbone` has a `coord_order`, it is the order that `sparse_shape` fits, or
    "zyx" if there is no `sparse_shape`.

    Args:
        voxelize: a `Voxelization`, or a dict of its arguments. A cap that is left out does not
            apply.
        backbone: the middle encoder, or its config. The type defaults to mmvoxel's `SparseEncoder`.
            If `sparse_shape` is left out, it is computed from the grid.
        voxel_encoder: a voxel encoder, or its config. The default is the mean of each voxel's
            points, which the voxelizer computes in the same call.
        voxelize_reduce: MapTR's switch for taking that mean. False requires a `voxel_encoder`.

    Example:
        >>> from mmvoxel import LidarBranch
        >>> branch = LidarBranch(
        ...     voxelize=dict(voxel_size=[1, 1, 0.2], point_cloud_range=[0, 0, 0, 16, 32, 8]),
        ...     backbone=dict(in_channels=4),
        ... ).eval()
        >>> tuple(branch([torch.rand(100, 4), torch.rand(50, 4)]).shape)
        (2, 256, 4, 2)
    """

    def __init__(
        self,
        voxelize: Part,
        backbone: Part,
        voxel_encoder: Part | None = None,
        voxelize_reduce: bool = True,
    ) -> None:
        super().__init__()
        if not voxelize_reduce and voxel_encoder is None:
            raise InputError("voxelize_reduce is False, so a voxel_encoder must reduce the points")
        reducer = build({} if voxel_encoder is None else voxel_encoder, MeanVoxelEncoder)
        self.voxelize: Voxelization = _build_voxelizer(voxelize, backbone, reducer)
        self.voxel_encoder = reducer
        self.backbone = _build_backbone(backbone, self.voxelize.grid)
        order = self.voxelize.coord_order
        for part in (self.voxel_encoder, self.backbone):
            if order_read_by(part) not in (None, order):
                raise InputError(
                    f"the voxelizer has coord_order={order!r}, but {type(part).__name__} reads "
                    f"cells as {order_read_by(part)}; give the voxelizer that order"
                )

    def forward(self, points: Sequence[Tensor]) -> Tensor:
        """Encodes a batch of clouds.

        Args:
            points: a list of B float clouds, each (N, C) with x, y, z first. N may differ between
                clouds, and may be 0. A point with a NaN or infinite feature is left out.

        Returns:
            The (B, channels, Y, X) map, whatever the axis order. An empty sample keeps its place.
        """
        clouds, _ = as_clouds(points)
        features, coors = self._encode_voxels(clouds)  # (M, C), (M, 4)
        bev = self.backbone(features, coors, len(clouds))  # (B, C', Y, X), or X, Y in xyz order
        if isinstance(bev, tuple):  # with return_middle_feats
            bev = bev[0]
        return bev.transpose(2, 3).contiguous() if self.voxelize.coord_order == "xyz" else bev

    def _encode_voxels(self, clouds: list[Tensor]) -> tuple[Tensor, Tensor]:
        if type(self.voxel_encoder) is MeanVoxelEncoder:
            columns = self.voxel_encoder.num_features
            means, coors, _ = self.voxelize.mean(blank_unless_finite(clouds, columns))
            return self.voxel_encoder.keep_features(means), coors
        if self.voxelize.is_dynamic:  # its encoder's norms read even the points that have no cell
            clouds = [finite_rows(cloud) for cloud in clouds]
            return self.voxel_encoder(torch.cat(clouds), self.voxelize(clouds))
        voxels, coors, num_points = self.voxelize(blank_unless_finite(clouds))
        return self.voxel_encoder(voxels, num_points, coors), coors


def _option(part: Part, name: str) -> Any:
    return getattr(part, name, None) if isinstance(part, nn.Module) else part.get(name)


def _sparse_shape(grid: VoxelGrid, coord_order: str) -> list[int]:
    x, y, z = grid.grid_size
    return [z + 1, y, x] if coord_order == "zyx" else [x, y, z + 1]


def _default_max_num_points(max_voxels: int | Sequence[int] | None, reducer: nn.Module) -> int:
    """Returns a value that means no cap. If `max_voxels` is set, -1 would switch that off too."""
    caps = max_voxels if isinstance(max_voxels, Sequence) else (max_voxels,)
    if all(cap in (-1, None) for cap in caps):
        return -1
    if type(reducer) is not MeanVoxelEncoder:
        raise InputError(
            f"voxelize has max_voxels={max_voxels} and no max_num_points. For "
            f"{type(reducer).__name__}, set both, or leave both out for dynamic voxelization."
        )
    return LARGEST_INDEX


def coord_order_of(voxelize: Part, backbone: Part) -> str:
    """The order that either part names, or else the one that `sparse_shape` fits."""
    named = _option(voxelize, "coord_order") or _option(backbone, "coord_order")
    grid = VoxelGrid(_option(voxelize, "voxel_size"), _option(voxelize, "point_cloud_range"))
    return named or _infer_order(grid, _option(backbone, "sparse_shape"))


def _build_voxelizer(voxelize: Part, backbone: Part, reducer: nn.Module) -> Voxelization:
    if not isinstance(voxelize, nn.Module) and names_own_class(voxelize, Voxelization):
        settings = {**voxelize, "coord_order": coord_order_of(voxelize, backbone)}
        if "max_num_points" not in settings:
            settings["max_num_points"] = _default_max_num_points(
                settings.get("max_voxels"), reducer
            )
        voxelize = build(settings, Voxelization)
    if not isinstance(voxelize, Voxelization):
        raise TypeError(f"voxelize is {voxelize!r}; use mmvoxel.Voxelization, or its arguments")
    return voxelize


def _infer_order(grid: VoxelGrid, shape: Sequence[int] | None) -> str:
    if shape is None:
        return "zyx"
    fitting = [order for order in COORD_ORDERS if _sparse_shape(grid, order) == list(shape)]
    if len(fitting) == 2:
        raise InputError(
            f"sparse_shape {list(shape)} fits both axis orders; add coord_order='zyx' or 'xyz' "
            "to voxelize"
        )
    if not fitting:
        raise InputError(
            f"sparse_shape {list(shape)} does not fit the voxel grid, which needs "
            f"{_sparse_shape(grid, 'zyx')} in zyx order or {_sparse_shape(grid, 'xyz')} in xyz. "
            "Leave sparse_shape out and set coord_order, and it follows the range."
        )
    return fitting[0]


def _build_backbone(backbone: Part, grid: VoxelGrid) -> nn.Module:
    order, needed = grid.coord_order, _sparse_shape(grid, grid.coord_order)
    shape, own_order = _option(backbone, "sparse_shape"), _option(backbone, "coord_order")
    if shape is not None and list(shape) != needed:
        raise InputError(
            f"sparse_shape is {list(shape)}, but the voxelizer, with coord_order={order!r}, needs "
            f"{needed}. Leave sparse_shape out, or correct it or the order."
        )
    if own_order not in (None, order):
        raise InputError(
            f"the voxelizer has coord_order={order!r} and the backbone {own_order!r}; use one order"
        )
    if isinstance(backbone, nn.Module):
        return backbone
    if names_own_class(backbone, SparseEncoder):
        derived = {"sparse_shape": needed, "coord_order": order}
        return build({**backbone, **derived}, SparseEncoder)
    # Of other projects' middle encoders, only those for pillars take no sparse_shape.
    defaults = {} if "output_shape" in backbone else {"sparse_shape": needed}
    return build(backbone, SparseEncoder, **defaults)
