"""The projects' two forms of a batch of points, as views of ours.

A batched tensor is (B, N, 3). A stacked one is (N, 3), with a count for each sample.
"""

from __future__ import annotations

import functools
import warnings

import torch
from torch import Tensor

from ..checks import check_floats
from ..ops.grouping import check_rows
from ..ops.ragged import Ragged, offsets_of, sample_of_rows


@functools.lru_cache(maxsize=None)
def _warn_of_wide_rows(columns: int) -> None:
    warnings.warn(
        f"A point op was given rows of {columns} columns. The original kernel reads any rows as x, "
        "y, z, so it mixes columns, points and samples. mmvoxel gives that same result, since the "
        "model's weights were trained on it. In a model of your own, pass points[..., :3].",
        stacklevel=2,
    )


def triples(points: Tensor) -> Tensor:
    """(rows, 3) float32, as the original kernels read them."""
    check_floats("points", points)
    if points.dim() < 2 or points.shape[-1] < 3:
        raise ValueError(f"points has shape {tuple(points.shape)}, but its rows must be x, y, z")
    if points.shape[-1] > 3:
        _warn_of_wide_rows(points.shape[-1])
    rows = points.shape[:-1].numel()
    return points.detach().reshape(-1)[: 3 * rows].view(rows, 3).float()


def even_offsets(batch: Tensor) -> Tensor:
    """A batch of no samples counts as one that is empty."""
    if not len(batch):
        return batch.new_zeros(2, dtype=torch.int32)
    return torch.arange(len(batch) + 1, dtype=torch.int32, device=batch.device) * batch.shape[1]


def check_on_cpu(name: str, rows: Tensor, count: int, of: str = "points", lowest: int = 0) -> None:
    """On a GPU this would wait, so there the kernel checks them."""
    if not rows.is_cuda:
        check_rows(name, rows, count, lowest, of)


def check_counts(counts: Tensor, rows: int) -> None:
    numbers = counts.tolist()
    if sum(numbers) != rows or min(numbers, default=0) < 0:
        raise ValueError(
            f"the samples' counts are {numbers}, but they must add up to the {rows:,} rows"
        )


def counted_offsets(counts: Tensor, rows: Tensor) -> Tensor:
    check_counts(counts, len(rows))
    return offsets_of(counts.tolist(), rows.device)


def batched(points: Tensor) -> Ragged:
    return Ragged(triples(points), even_offsets(points))


def stacked(points: Tensor, counts: Tensor) -> Ragged:
    return Ragged(triples(points), counted_offsets(counts, points))


def sample_starts(point_offsets: Tensor, centre_offsets: Tensor, centres: int) -> Tensor:
    """(centres, 1): the first point of each one's sample."""
    rows = torch.arange(centres, device=point_offsets.device)
    return point_offsets[sample_of_rows(rows, centre_offsets), None]
