"""A data preprocessor for mmdet3d 1.1 and later."""

from __future__ import annotations

from typing import Any, Mapping

import torch
from mmdet3d.models import Det3DDataPreprocessor
from torch import Tensor

from ...layers import Voxelization
from ...layers.building import names_own_class
from ...ops.notices import BATCH_SIZE_HINT, Reporter


class VoxelDataPreprocessor(Det3DDataPreprocessor):
    """`Det3DDataPreprocessor`, voxelizing a batch in one call.

    `voxel_layer` may also have a `coord_order`. The "cylindrical" and "minkunet" voxel types do not
    use the voxel op, and stay as they are.
    """

    def __init__(self, voxel_layer: Mapping[str, Any] | None = None, **options: Any) -> None:
        layer = dict(voxel_layer or {})
        if not names_own_class(layer, Voxelization):
            raise ValueError(f"voxel_layer has type {layer['type']!r}; use 'mmvoxel.Voxelization'")
        layer.pop("type", None)
        order = layer.pop("coord_order", "zyx")
        super().__init__(voxel_layer=layer, **options)
        if self.voxel and self.voxel_type in ("hard", "dynamic"):
            stock: Any = self.get_submodule("voxel_layer")  # has a size, even for a grid_shape
            arguments = stock.voxel_size, stock.point_cloud_range, stock.max_num_points
            self.voxel_layer = Voxelization(*arguments, stock.max_voxels, coord_order=order)
            self.voxel_layer._reporter = Reporter(hint=BATCH_SIZE_HINT)
            if self.voxel_layer.is_dynamic != (self.voxel_type == "dynamic"):
                raise ValueError(
                    f"voxel_type is {self.voxel_type!r} with "
                    f"max_num_points={stock.max_num_points}; -1 goes with 'dynamic', and a cap "
                    "with 'hard'"
                )

    @torch.no_grad()
    def voxelize(self, points: list[Tensor], data_samples: Any) -> dict[str, Tensor]:
        layer = self.voxel_layer
        if not isinstance(layer, Voxelization):
            return super().voxelize(points, data_samples)
        if layer.is_dynamic:
            return {"voxels": torch.cat(points), "coors": layer(points)}
        voxels, coors, num_points = layer(points)
        cells = coors[:, 1:].flip(1) if layer.coord_order == "zyx" else coors[:, 1:]
        size, origin = map(voxels.new_tensor, (layer.voxel_size, layer.point_cloud_range[:3]))
        centers = (cells + 0.5) * size + origin
        return {
            "voxels": voxels,
            "coors": coors,
            "num_points": num_points,
            "voxel_centers": centers,
        }
