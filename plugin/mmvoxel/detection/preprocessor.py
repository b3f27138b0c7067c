"""A data preprocessor for mmdet3d 1.1 and later."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np
import torch
from mmdet3d.models import Det3DDataPreprocessor
from mmdet3d.structures import Det3DDataSample
from torch import Tensor
from torch.nn import functional as F

from ..errors import InputError
from ..layers import Voxelization
from ..layers.building import names_own_class
from ..layers.finite_rows import finite_rows
from ..ops.scatter import scatter


class VoxelDataPreprocessor(Det3DDataPreprocessor):
    """`Det3DDataPreprocessor`, voxelizing a batch in one call.

    `voxel_layer` may also have a `coord_order`, and with no `max_voxels` it has no cap. The "hard"
    and "dynamic" voxel types leave out the points that are not finite. "cylindrical" and
    "minkunet" give mmdet3d's result, and do so on a CPU too.
    """

    def __init__(self, voxel_layer: Mapping[str, Any] | None = None, **options: Any) -> None:
        layer = dict(voxel_layer or {})
        if not names_own_class(layer, Voxelization):
            raise InputError(f"voxel_layer has type {layer['type']!r}; use 'mmvoxel.Voxelization'")
        layer.pop("type", None)
        order = layer.pop("coord_order", "zyx")
        super().__init__(voxel_layer=layer, **options)
        if self.voxel and self.voxel_type in ("hard", "dynamic"):
            stock: Any = self.get_submodule("voxel_layer")  # has a size, even for a grid_shape
            arguments = stock.voxel_size, stock.point_cloud_range, stock.max_num_points
            self.voxel_layer = Voxelization(*arguments, layer.get("max_voxels"), coord_order=order)
            self.voxel_layer.grid_shape = layer.get("grid_shape") or stock.grid_shape
            if self.voxel_layer.is_dynamic != (self.voxel_type == "dynamic"):
                raise InputError(
                    f"voxel_type is {self.voxel_type!r} with "
                    f"max_num_points={stock.max_num_points}; -1 goes with 'dynamic', and a cap "
                    "with 'hard'"
                )

    def collate_data(self, data: dict[str, Any]) -> dict[str, Any]:
        """The points are still on the CPU here, so leaving some out needs no wait for a GPU."""
        inputs = data["inputs"]
        if self.voxel and isinstance(self.voxel_layer, Voxelization) and "points" in inputs:
            clouds = [finite_rows(cloud) for cloud in inputs["points"]]
            data = {**data, "inputs": {**inputs, "points": clouds}}
        return super().collate_data(data)

    @torch.no_grad()
    def voxelize(
        self, points: list[Tensor], data_samples: list[Det3DDataSample]
    ) -> dict[str, Tensor]:
        layer = self.voxel_layer
        if self.voxel_type == "minkunet":
            return self._first_points(points, data_samples)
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

    def get_voxel_seg(self, res_coors: Tensor, data_sample: Det3DDataSample) -> None:
        """For "cylindrical": each point's voxel and, in training, each voxel's commonest label."""
        votes = res_coors.new_zeros(len(res_coors), 1)
        if self.training and len(res_coors):
            votes = F.one_hot(data_sample.gt_pts_seg.pts_semantic_mask.long())
        totals, _, data_sample.point2voxel_map, _ = scatter(votes.float(), res_coors, "sum", True)
        if self.training:
            data_sample.gt_pts_seg.voxel_semantic_mask = totals.argmax(1)

    def _first_points(
        self, points: list[Tensor], data_samples: list[Det3DDataSample]
    ) -> dict[str, Tensor]:
        """For "minkunet": the nearest cells, counted from the least, each with its first point."""
        voxels, coors = [], []
        for sample, (cloud, data_sample) in enumerate(zip(points, data_samples)):
            cells = (cloud[:, :3] / cloud.new_tensor(self.voxel_layer.voxel_size)).round().int()
            cells = cells - cells.amin(0) if len(cells) else cells
            earliness = -torch.arange(len(cloud), dtype=torch.float64, device=cloud.device)
            earliest, _, point_rows, _ = scatter(earliness[:, None], cells, "max", True)
            kept = -earliest[:, 0].long()
            if self.training and self.max_voxels is not None and len(kept) > self.max_voxels:
                chosen = np.random.choice(len(kept), self.max_voxels, replace=False)
                kept = kept[torch.from_numpy(chosen).to(kept.device)]
            labels = getattr(data_sample, "gt_pts_seg", None)
            if labels is not None and hasattr(labels, "pts_semantic_mask"):
                labels.voxel_semantic_mask = labels.pts_semantic_mask[kept]
            voxels.append(cloud[kept])
            coors.append(F.pad(cells[kept], (1, 0) if self.batch_first else (0, 1), value=sample))
            data_sample.batch_idx = coors[-1][:, 0 if self.batch_first else -1]
            data_sample.point2voxel_map = point_rows.long()
        return {"voxels": torch.cat(voxels), "coors": torch.cat(coors)}
