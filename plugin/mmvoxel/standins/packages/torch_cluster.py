"""torch_cluster 1.6.3's sampling, searches and grid, with the rules of its CUDA kernels."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..._native import abi
from ..._native.arguments import wide_dtype
from ...errors import MissingOpError
from ...ops import search_kernels as kernels
from ...ops.point_search import NO_CELLS, check_radii, origin_of
from ...ops.ragged import offsets_of
from ..batches import counts_of
from ..extensions.point_search import CAP
from ..package_swap import Package
from ..repair import refusing
from ..shims import by_name

_SAMPLING_CAP = 5e4  # on squared distances
_REMEDY = "install torch_cluster, and leave its target out"


def _positions(*clouds: Tensor) -> list[Tensor]:
    """Each as (N, 3) float32, from one origin."""
    widths = {each.shape[1:].numel() for each in clouds}
    if len(widths) > 1 or max(widths) > 3:
        raise MissingOpError(
            f"the points have {sorted(widths)} columns, but mmvoxel's torch_cluster searches in up "
            f"to 3, the same for all; pass only x, y and z, or {_REMEDY}"
        )
    (width,) = widths
    rows = [each.detach().reshape(len(each), width) for each in clouds]
    rows = [functional.pad(each, (0, 3 - width)) for each in rows] if width < 3 else rows
    origin = origin_of(rows[0])
    return [(each if origin is None else each - origin).float() for each in rows]


def _sample_count(batch_size: int | None, *batches: Tensor | None) -> int:
    given = (int(each.max()) + 1 for each in batches if each is not None and len(each))
    return max(given, default=1) if batch_size is None else batch_size


def _offsets(rows: Tensor, batch: Tensor | None, samples: int) -> Tensor:
    if samples == 1:
        return offsets_of([len(rows)], rows.device)
    if batch is None or batch.shape != rows.shape[:1]:
        raise ValueError(f"there are {samples} samples, so each point needs its entry in a batch")
    is_sorted = (batch[1:] >= batch[:-1]).all()
    if batch.is_cuda:
        torch._assert_async(is_sorted)
    elif not is_sorted:
        raise ValueError("batch is not sorted; sort the points by their sample first")
    each_sample = torch.arange(samples + 1, device=batch.device)
    return _checked(rows, torch.bucketize(each_sample, batch.contiguous(), out_int32=True))


def _checked(rows: Tensor, offsets: Tensor) -> Tensor:
    if not offsets.is_cuda:
        counts_of(rows, offsets.diff())
    return offsets


def _batched(
    x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, batch_size: int | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    (x, y), samples = _positions(x, y), _sample_count(batch_size, batch_x, batch_y)
    return x, _offsets(x, batch_x, samples), y, _offsets(y, batch_y, samples)


def _pairs(rows: Tensor) -> Tensor:
    """(2, pairs): the centre and the point of each row that is not -1."""
    if rows.is_cuda:
        centres, slots = (rows >= 0).nonzero(as_tuple=True)
        return torch.stack([centres, rows[centres, slots].long()])
    is_found = rows.numpy() >= 0  # numpy's masks take half the time of torch's
    owners = np.arange(len(rows)).repeat(is_found.sum(1))
    return torch.from_numpy(np.stack([owners, rows.numpy()[is_found]]))


def _graph(pairs: Tensor, loop: bool, flow: str) -> Tensor:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow is {flow!r}, but it must be source_to_target or target_to_source")
    pairs = pairs if loop else pairs[:, pairs[0] != pairs[1]]
    return pairs.flip(0) if flow == "source_to_target" else pairs


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | Sequence[int] | None = None,
) -> Tensor:
    (points,), device = _positions(src), src.device
    if ptr is None:
        offsets = _offsets(points, batch, _sample_count(batch_size, batch))
    else:
        offsets = _checked(points, torch.as_tensor(ptr, device=device).int())
    counts = offsets.diff()
    wanted = (counts.to(wide_dtype(src.dtype)) * (0.5 if ratio is None else ratio)).ceil().int()
    pick_offsets = functional.pad(wanted.cumsum(0, dtype=torch.int32), (1, 0))
    order = torch.arange(len(points), device=device)
    if random_start:  # the kernel starts at a sample's first point, so that changes places
        steps = (torch.rand(len(counts), dtype=torch.float64, device=device) * counts).long()
        swapped = torch.stack([offsets[:-1].long(), offsets[:-1] + steps], 1)[counts > 0]
        order[swapped] = swapped.flip(1)
        points = points.index_put((swapped,), points[swapped.flip(1)])
    call = kernels.sampling(points, int(pick_offsets[-1]), point_offsets=offsets, cap=_SAMPLING_CAP)
    call.set(pick_offsets=pick_offsets, padding=abi.SAMPLE_START)
    return order[call.result("picks").long()]


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """torch_geometric looks here for the word batch_size, to learn that it may pass one."""
    if cosine:
        raise MissingOpError(
            f"mmvoxel's torch_cluster has no cosine; normalize x and y, or {_REMEDY}"
        )
    rows, _ = kernels.nearest_points(*_batched(x, y, batch_x, batch_y, batch_size), k, True, CAP)
    return _pairs(rows)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    check_radii(r)
    given = *_batched(x, y, batch_x, batch_y, batch_size), max_num_neighbors
    return _pairs(kernels.points_within(*given, abi.OPEN_BALL, float(r), 0.0, NO_CELLS))


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    pairs = knn(x, x, k if loop else k + 1, batch, batch, cosine, num_workers, batch_size)
    return _graph(pairs, loop, flow)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    most = max_num_neighbors if loop else max_num_neighbors + 1
    return _graph(radius(x, x, r, batch, batch, most, num_workers, batch_size), loop, flow)


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    rows = knn(y, x, 1, batch_y, batch_x)[1]
    if len(rows) != len(x):
        raise ValueError("a point of x has no point of y in its sample, or is not finite")
    return rows


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """The number of each point's cell, with the first axis fastest."""
    pos = pos.detach().reshape(len(pos), len(size))
    start, end = pos.amin(0) if start is None else start, pos.amax(0) if end is None else end
    cells = (torch.cat([pos, end[None]]) - start).div_(size, rounding_mode="trunc").long()
    extents, numbers = cells[-1] + 1, cells[:-1, -1]
    for axis in reversed(range(len(size) - 1)):
        numbers = cells[:-1, axis].addcmul(numbers, extents[axis])
    return numbers


_LACKING = {  # which torch_geometric imports
    name: refusing(f"mmvoxel's torch_cluster has no {name}; {_REMEDY}")
    for name in ("graclus_cluster", "random_walk")
}
_FUNCTIONS = by_name(fps, knn, knn_graph, radius, radius_graph, nearest, grid_cluster)
TORCH_CLUSTER = Package(
    "torch_cluster", {"torch_cluster": {"__version__": "1.6.3", **_FUNCTIONS, **_LACKING}}
)
