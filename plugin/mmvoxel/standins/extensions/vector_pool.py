"""PV-RCNN++'s local neighbours and vector pooling.

A caller guesses how long its lists must be, and calls again if the count that it gets is larger.
"""

from __future__ import annotations

from typing import Any, Sequence

from torch import Tensor

from ..._native import abi
from ..._native.arguments import in_dtype, wide_dtype
from ..._native.launch import Call
from ..._native.operator import ByName
from ...checks import LARGEST_INDEX, check_size
from ...ops.grouping import check_rows
from ...ops.point_search import NO_CELLS, check_radii
from ...ops.rows import add_to_rows
from ...ops.search_kernels import search
from ..batches import run_into, stacked, triples
from ..shims import Functions, Shim, with_numbers

_MOST_NEIGHBOURS = 1000
_ACCEPTED = "points", "centres", "cells"


def _listing(
    batch: ByName, reach: float, neighbor_type: int, cells: Sequence[int], **sizes: Any
) -> Call:
    """Of closed balls or cubes around the centres."""
    check_radii(reach)
    region = abi.CLOSED_BALL if neighbor_type == 1 else abi.CLOSED_CUBE
    k = cells[0] * cells[1] * cells[2]
    return search("list_within", k=k, region=region, radius=reach, cells=cells, **batch, **sizes)


def list_neighbours(*tensors: Tensor, reach: float, nsample: int, neighbor_type: int) -> None:
    *stacks, lists, spans, total = tensors
    most = min(nsample, _MOST_NEIGHBOURS) if nsample > 0 else _MOST_NEIGHBOURS
    call = _listing(
        stacked(*stacks), reach, neighbor_type, NO_CELLS, most=most, room=lists.shape[0]
    )
    run_into(call, lists=lists, spans=spans, total=total)


def three_nn_in_lists(
    xyz: Tensor, at: Tensor, spots: Tensor, idx: Tensor, dist2: Tensor, lists: Tensor, spans: Tensor
) -> None:
    call = Call("nearest_listed", xyz.device, points=triples(xyz), spots=spots.float())
    call.set(lists=lists, spans=spans, is_strict=True, repeats_first=True)
    call.name_bad_index = lambda: check_rows("a list of neighbours", lists, len(xyz))
    run_into(call, rows=idx, squared_distances=dist2)


def vector_pool(
    *tensors: Tensor,
    x: int,
    y: int,
    z: int,
    reach: float,
    use_xyz: bool,
    nsample: int,
    neighbor_type: int,
    pooling_type: int,
) -> int:
    """Type 0 sums a cell's points, and type 1 keeps its first. Channels fold to fit a cell."""
    xyz, xyz_counts, feats, at, at_counts, out, out_xyz, counts, accepted = tensors
    if pooling_type not in (0, 1):
        raise ValueError(f"pooling_type is {pooling_type!r}, but it must be 0 or 1")
    batch, cells, width = (
        stacked(xyz, xyz_counts, at, at_counts),
        (x, y, z),
        out.shape[1] // (x * y * z),
    )
    if not width or feats.shape[1] % width:
        raise ValueError(f"{feats.shape[1]} channels do not fold into a cell's {width}")
    sizes = dict(most=nsample if nsample > 0 else LARGEST_INDEX, room=accepted.shape[0])
    listing = _listing(batch, reach, neighbor_type, cells if pooling_type else NO_CELLS, **sizes)
    lists, spans, total = listing.output("lists"), *listing.results("spans", "total")
    call = Call("pool_vectors", xyz.device, points=batch["points"], centres=batch["centres"])
    call.set(feats=in_dtype(feats, wide_dtype(feats.dtype)), lists=lists, spans=spans)
    folds = 1 if pooling_type else feats.shape[1] // width
    call.set(cells=cells, cell_count=x * y * z, radius=reach, width=width, folds=folds)
    offsets = dict(offsets=out_xyz) if use_xyz else {}
    run_into(call, pooled=out, counts=counts, accepted=accepted, **offsets)
    return total.tolist()[0]


def vector_pool_backward(gradient: Tensor, counts: Tensor, accepted: Tensor, out: Tensor) -> None:
    """As in the original, every channel gets its fold's gradient, even one that was overwritten."""
    width = gradient.shape[1] // counts.shape[1]
    folds = out.shape[1] // width
    rows = out.shape[0]
    check_size("features", rows * folds)
    by_cell = in_dtype(gradient.reshape(*counts.shape, width), wide_dtype(gradient.dtype))
    limits = rows, *counts.shape

    def name_bad_index() -> None:
        for column, count, of in zip(accepted.t(), limits, _ACCEPTED):
            check_rows("an accepted entry", column, count, of=of)

    call = Call("share_vectors", out.device, gradients=by_cell, counts=counts, accepted=accepted)
    call.set(point_count=rows, folds=folds)
    call.name_bad_index = name_bad_index
    shares, targets = call.results("shares", "rows")
    add_to_rows(out.view(rows * folds, width), shares, targets.unsqueeze(2))


_FUNCTIONS: Functions = {
    "query_stacked_local_neighbor_idxs_wrapper_stack": with_numbers(
        list_neighbours, "mean_length reach nsample neighbor_type"
    ),
    "query_three_nn_by_stacked_local_idxs_wrapper_stack": with_numbers(three_nn_in_lists, "m g"),
    "vector_pool_wrapper": with_numbers(
        vector_pool, "x y z reach use_xyz capacity nsample neighbor_type pooling_type"
    ),
    "vector_pool_grad_wrapper": vector_pool_backward,
}
SHIMS = [Shim("pointnet2_stack_cuda", "vector pooling", _FUNCTIONS)]
