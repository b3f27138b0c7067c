"""A pillar model in the two parts that Autoware's lidar_centerpoint loads."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..data.sweeps import POINT_COLUMNS, as_features
from ..detection.model_settings import AUTOWARE_CHANNELS
from ..errors import InputError
from ..layers import LidarBranch
from ..layers.finite_rows import finite_rows
from ..progress import warn

HEAD_OUTPUTS = ("heatmap", "reg", "height", "dim", "rot", "vel")
FEATURES, FROM_MEAN, FROM_CENTRE = 11, [5, 6, 7], [8, 9, 10]  # after a point's own five columns


class PillarEncoder(nn.Module):
    """A `PillarFeatureNet` on Autoware's features. `map_of` takes `columns`, raw if scaled."""

    def __init__(
        self, net: Any, branch: LidarBranch, columns: Sequence[str], scale: float | None
    ) -> None:
        super().__init__()
        is_usual = type(net).__name__ == "PillarFeatureNet" and net.pfn_layers[0].mode == "max"
        is_usual = is_usual and net._with_cluster_center and net._with_voxel_center
        if not is_usual or net._with_distance or not set(columns) <= set(POINT_COLUMNS):
            raise InputError(
                "for pillars, --split needs a PillarFeatureNet with its usual features, on "
                f"{', '.join(POINT_COLUMNS)} or some of them; leave it out"
            )
        self.layers, self.voxelize = nn.Sequential(*net.pfn_layers), branch.voxelize
        self._scatter, self._scale = branch.backbone, scale
        self._places = [POINT_COLUMNS.index(name) for name in columns]
        own = self._places[: net.in_channels - 6]
        own[:3] = FROM_CENTRE if net.legacy else own[:3]  # which overwrites x, y and z
        self._taken = [*own, *FROM_MEAN, *FROM_CENTRE]

    def forward(self, input_features: Tensor) -> Tensor:
        factors = torch.tensor([1, 1, 1, 1.0 if self._scale is None else self._scale, *[1] * 7])
        return self.layers((input_features * factors).index_select(2, torch.tensor(self._taken)))

    def map_of(self, encode: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
        """The second part's input, made as Autoware makes it. `encode` runs the first part."""
        cloud = np.zeros((len(points), len(POINT_COLUMNS)), np.float32)
        cloud[:, self._places] = points
        cloud = cloud if self._scale is None else as_features(cloud, 1.0, merged=True)
        voxels, coors, counts = self.voxelize([finite_rows(torch.from_numpy(cloud))])
        size, low = map(torch.tensor, (self.voxelize.voxel_size, self.voxelize.point_cloud_range))
        xyz, centres = voxels[..., :3], (coors[:, 1:].flip(1) + 0.5) * size + low[:3]
        means = xyz.sum(1) / counts[:, None]
        features = torch.cat([voxels, xyz - means[:, None], xyz - centres[:, None]], 2)
        features *= (torch.arange(voxels.shape[1]) < counts[:, None])[..., None]
        spare = np.zeros((1, *features.shape[1:]), np.float32)  # as Autoware pads with empty ones
        encoded = encode(np.concatenate([features.numpy(), spare]))[:-1, 0]
        return self._scatter(torch.from_numpy(encoded), coors, 1).numpy()

    def node_settings(self, head: Any) -> dict[str, Any]:
        """Autoware's `model_params`."""
        layer, channels = self.voxelize, self.layers[-1].units
        if channels != AUTOWARE_CHANNELS:
            warn(
                f"A pillar has {channels} channels, but Autoware is built for {AUTOWARE_CHANNELS}; "
                "change encoder_out_feature_size_ in its centerpoint_config.hpp."
            )
        # It counts the cells in float32 and rounds down, so a cell must not be a hair too large.
        sizes = [float(f"{size * (1 - 1e-6):.9g}") for size in layer.voxel_size]
        return {
            "class_names": [name.upper() for task in head.class_names for name in task],
            "point_feature_size": len(POINT_COLUMNS),
            "point_cloud_range": [float(edge) for edge in layer.point_cloud_range],
            "voxel_size": sizes,
            "downsample_factor": head.bbox_coder.out_size_factor,
            "encoder_in_feature_size": FEATURES,
        }


def autoware_maps(head: Any, outputs: Sequence[Sequence[dict[str, Tensor]]]) -> tuple[Tensor, ...]:
    """A `CenterHead`'s maps, as HEAD_OUTPUTS. Each cell takes the task of its best class.

    Autoware reads the width before the length, and takes an angle a to mean a yaw of -a - pi / 2.
    """
    tasks = [levels[0] for levels in outputs]
    maps, best = tasks[0], tasks[0]["heatmap"].amax(1, keepdim=True)
    for task in tasks[1:]:
        own = task["heatmap"].amax(1, keepdim=True)
        maps = {x: torch.where(own > best, task[x], maps[x]) for x in maps if x != "heatmap"}
        best = torch.maximum(best, own)
    length, width, height = (maps["dim"] if head.norm_bbox else maps["dim"].log()).split(1, 1)
    sin, cos = maps["rot"].split(1, 1)
    heat, velocity = torch.cat([x["heatmap"] for x in tasks], 1), maps.get("vel", 0 * maps["reg"])
    sizes, angle = torch.cat([width, length, height], 1), torch.cat([-cos, -sin], 1)
    return heat, maps["reg"], maps["height"], sizes, angle, velocity
