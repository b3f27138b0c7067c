"""Finds the batch in OpenPCDet's detectors. Its loader or its encoder makes the voxels."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import torch
from torch.nn import functional as F

from ... import ops
from . import dense_maps


def _add_voxels(batch: dict[str, Any], dataset: Any, samples: list[int]) -> None:
    _, cap, columns = batch["voxels"].shape
    box = dataset.point_cloud_range.tolist()
    points = dense_maps.placeholders(box, batch["voxels"].new_zeros(0, max(columns, 3)))
    voxels, cells, counts = ops.hard_voxelize(
        points, ops.VoxelGrid(dataset.voxel_size, box), cap, 2
    )
    added = {
        "voxels": [voxels[..., :columns]] * len(samples),
        "voxel_num_points": [counts] * len(samples),
        "voxel_coords": [F.pad(cells, (1, 0), value=sample) for sample in samples],
    }
    whole = {k: torch.cat([batch[k], torch.cat(x).to(batch[k])]) for k, x in added.items()}
    by_sample = whole["voxel_coords"][:, 0].sort(stable=True)[1]
    batch.update({key: rows[by_sample] for key, rows in whole.items()})


def prepare_batch(model: Any, inputs: tuple[Any, ...]) -> None:
    """A detector's forward pre-hook."""
    batch = inputs[0] if inputs else {}
    if "voxels" in batch:
        rows, is_counted = batch["voxel_coords"], batch["voxel_coords"][:, 1] >= 0
    elif "points" in batch and dense_maps.voxelizes_itself(getattr(model, "vfe", None)):
        rows, is_counted = batch["points"], dense_maps.is_inside(model.vfe, batch["points"][:, 1:])
    else:
        return
    counts = dense_maps.count_rows(rows[:, 0], is_counted, batch["batch_size"])
    if not dense_maps.start_batch(counts):
        return
    points = batch["points"] if "points" in batch else batch["voxels"].new_zeros(0, 4)
    clouds = [points[points[:, 0] == sample, 1:] for sample in range(len(counts))]
    filled = dense_maps.allow_empty(model, counts, clouds, model.dataset.point_cloud_range)
    if filled and "points" in batch:
        batch["points"] = torch.cat([F.pad(x, (1, 0), value=k) for k, x in enumerate(clouds)])
    if filled and "voxels" in batch:
        _add_voxels(batch, model.dataset, filled)


def sample_points(
    original: Callable[..., Any], processor: Any, data_dict: Any = None, config: Any = None
) -> Any:
    """The loader's step that gives every cloud the same number of points, as PointRCNN needs."""
    if data_dict is not None and not len(data_dict["points"]):
        count = config.NUM_POINTS[processor.mode]
        like = torch.from_numpy(data_dict["points"])
        points = dense_maps.placeholders(processor.point_cloud_range, like).numpy()
        data_dict["points"] = np.resize(points, (max(count, 0), points.shape[1]))
    return original(processor, data_dict, config)
