"""The projects' two forms of a batch of points, as the kernels take them.

A batched tensor is (B, N, 3). A stacked one is (N, 3), with a count for each sample.
"""

from __future__ import annotations

import functools
import warnings

import torch
from torch import Tensor

from .._native.arguments import in_dtype
from .._native.launch import Call
from .._native.operator import ByName
from ..checks import check_floats
from ..ops.grouping import check_rows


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
    if type(points) is Tensor and points.dtype is torch.float32 and points.shape[1:] == (3,):
        return points.detach() if points.requires_grad else points  # the call checks the rest
    check_floats("points", points)
    if points.dim() < 2 or points.shape[-1] < 3:
        raise ValueError(f"points has shape {tuple(points.shape)}, but its rows must be x, y, z")
    if points.shape[-1] == 3:
        return in_dtype(points.detach().flatten(0, -2), torch.float32)
    _warn_of_wide_rows(points.shape[-1])
    count = points.shape[:-1].numel()
    return points.detach().reshape(-1)[: 3 * count].view(count, 3).float()


def check_on_cpu(name: str, rows: Tensor, count: int, of: str = "points", lowest: int = 0) -> None:
    """On a GPU this would wait, so there the kernel checks them."""
    if not rows.is_cuda:
        check_rows(name, rows, count, lowest, of)


def counts_of(rows: Tensor, counts: Tensor) -> Tensor:
    """As int32. On a GPU, the kernel checks them."""
    if not counts.is_cuda:
        numbers = counts.tolist()
        if sum(numbers) != rows.shape[0] or min(numbers, default=0) < 0:
            raise ValueError(
                f"the samples' counts are {numbers}, but they must add up to the {len(rows):,} rows"
            )
    return in_dtype(counts, torch.int32)


def samples_in(points: Tensor, centres: Tensor) -> int:
    if points.shape[0] != centres.shape[0]:
        raise ValueError(
            f"there are points for {len(points)} samples, but results are asked for {len(centres)}"
        )
    return points.shape[0]


def stacked(xyz: Tensor, counts: Tensor, at: Tensor, at_counts: Tensor) -> ByName:
    """The points and centres of a search, by the names that it gives them."""
    by_sample = dict(point_counts=counts_of(xyz, counts), centre_counts=counts_of(at, at_counts))
    return dict(points=triples(xyz), centres=triples(at), **by_sample)


def batched(xyz: Tensor, at: Tensor) -> ByName:
    return dict(points=triples(xyz), centres=triples(at), samples=samples_in(xyz, at))


def run_into(call: Call, **buffers: Tensor) -> None:
    """Fills a project's buffers. One of another dtype or layout than the kernel's gets a copy."""
    copies = []
    for name, buffer in buffers.items():
        array = call.struct.arrays_[name]
        written, dtype = buffer, call.dtype_of(array)
        if buffer.dtype is not dtype or not buffer.is_contiguous():
            written = buffer.to(dtype).contiguous()  # a kernel may leave some of it as it is
            copies.append((buffer, written))
        if written.dim() != len(array.shape):
            written = written.view([call.sizes[axis] for axis in array.shape])
        call.output(name, into=written)
    call.run()
    for buffer, written in copies:
        buffer.copy_(written)
