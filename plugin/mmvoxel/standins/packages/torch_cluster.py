"""torch_cluster 1.6.3's sampling, searches and grid, with the rules of its CUDA kernels."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..._native import abi
from ..._native.arguments import in_dtype
from ...checks import check_size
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
    rows = [x if x.dim() == 2 else x.reshape(len(x), width) for x in map(Tensor.detach, clouds)]
    rows = [functional.pad(each, (0, 3 - width)) for each in rows] if width < 3 else rows
    origin = origin_of(rows[0])
    return [in_dtype(x if origin is None else x - origin, torch.float32) for x in rows]


def _sample_count(batch_size: int | None, *batches: Tensor | None) -> int:
    given = (int(each.max()) + 1 for each in batches if each is not None and len(each))
    return max(given, default=1) if batch_size is None else batch_size


def _offsets(rows: Tensor, batch: Tensor | None, samples: int) -> Tensor:
    if samples == 1:
        return offsets_of([rows.shape[0]], rows.device)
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
    found = rows.numpy()  # numpy's masks take half the time of torch's
    places = np.flatnonzero(found >= 0)
    pairs = np.empty((2, len(places)), np.int64)
    pairs[0], pairs[1] = places // max(found.shape[1], 1), found.take(places)
    return torch.from_numpy(pairs)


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
    # The result's size takes a wait anyway, and numpy is quicker on a few numbers.
    starts = offsets.cpu().numpy()
    counts = (starts[1:] - starts[:-1]).astype("f8" if src.dtype == torch.float64 else "f4")
    share = ratio.cpu().numpy() if isinstance(ratio, Tensor) else 0.5 if ratio is None else ratio
    ends = np.ceil(counts * np.asarray(share, counts.dtype)).astype(np.int64).cumsum()
    check_size("picks", int(ends[-1]))
    # The kernel starts at a sample's first point, so that changes places with a random one.
    steps = torch.rand(len(counts), device="cpu").double().numpy() if random_start else 0
    firsts, others = (x[counts > 0] for x in (starts[:-1], starts[:-1] + steps * np.diff(starts)))
    table = np.concatenate([[0], ends, firsts, others, others, firsts]).astype(np.int32)
    pick_offsets, old, new = (
        torch.from_numpy(table).to(device).split_with_sizes([len(starts), *[2 * len(firsts)] * 2])
    )
    order = torch.arange(points.shape[0], device=device)
    if random_start:
        old, new = old.long(), new.long()
        points, order[old] = points.index_copy(0, old, points.index_select(0, new)), new
    call = kernels.sampling(points, int(ends[-1]), point_offsets=offsets, cap=_SAMPLING_CAP)
    call.set(pick_offsets=pick_offsets, padding=abi.SAMPLE_START)
    return order.index_select(0, call.result("picks"))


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
    places = pos if end is None else torch.cat([pos, end[None]])
    start = pos.amin(0) if start is None else start
    cells = (places - start).div_(size, rounding_mode="trunc").long()
    extents, cells = (cells.amax(0) if end is None else cells[-1]) + 1, cells[: len(pos)]
    numbers = cells[:, -1]
    for axis in reversed(range(len(size) - 1)):
        numbers = cells[:, axis].addcmul(numbers, extents[axis])
    return numbers


_LACKING = {  # which torch_geometric imports
    name: refusing(f"mmvoxel's torch_cluster has no {name}; {_REMEDY}")
    for name in ("graclus_cluster", "random_walk")
}
_FUNCTIONS = by_name(fps, knn, knn_graph, radius, radius_graph, nearest, grid_cluster)
TORCH_CLUSTER = Package(
    "torch_cluster", {"torch_cluster": {"__version__": "1.6.3", **_FUNCTIONS, **_LACKING}}
)
