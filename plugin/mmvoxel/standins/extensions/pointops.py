"""Two extensions that are both called `pointops_cuda`.

That of PAConv and Grad-PU takes batched points. That of Point Transformer, which others copy as
`pointops2_cuda`, takes stacked ones, with the row at which each sample ends.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..._native import abi
from ..._native.launch import Call
from ...ops import search_kernels as kernels
from ..batches import batched, counts_of, run_into, triples
from ..compiled import Extension
from ..shims import Functions, Shim, with_numbers
from . import grouping, point_search
from .point_search import CAP


def _offsets(points: Tensor, ends: Tensor, results: Tensor, result_ends: Tensor) -> Tensor:
    """(2, samples + 1): the offsets of the points, and of the results."""
    if len(ends) != len(result_ends):
        raise ValueError(f"offset has {len(ends)} samples, but new_offset has {len(result_ends)}")
    zero = ends.new_zeros(1, dtype=torch.int32)
    offsets = torch.cat([zero, ends.int(), zero, result_ends.int()]).view(2, -1)
    if not offsets.is_cuda:  # on a GPU, the kernel checks them
        for rows, counts in zip((points, results), offsets.diff()):
            counts_of(rows, counts)
    return offsets


def sample_by_ends(
    xyz: Tensor, ends: Tensor, pick_ends: Tensor, temp: Tensor | None, idx: Tensor
) -> None:
    offsets = _offsets(xyz, ends, idx, pick_ends)
    call = kernels.sampling(triples(xyz), len(idx), point_offsets=offsets[0], cap=CAP)
    call.set(pick_offsets=offsets[1], padding=abi.SAMPLE_START)
    run_into(call, picks=idx)


def sample_stacked(samples: int, longest: Tensor | int, *tensors: Tensor) -> None:
    """Its wrapper passes a size as a tensor, which `with_numbers` would take for data."""
    sample_by_ends(*tensors)


def nearest_by_ends(xyz: Tensor, at: Tensor, ends: Tensor, at_ends: Tensor, k: int) -> Call:
    offsets = _offsets(xyz, ends, at, at_ends)
    given = dict(point_offsets=offsets[0], centre_offsets=offsets[1], cap=CAP)
    return kernels.search("nearest_points", triples(xyz), triples(at), k, **given)


def knn_by_ends(
    xyz: Tensor, at: Tensor, ends: Tensor, at_ends: Tensor, idx: Tensor, dist2: Tensor
) -> None:
    call = nearest_by_ends(xyz, at, ends, at_ends, idx.shape[1])
    call.set(padding=abi.SAMPLE_START)
    run_into(call, rows=idx, squared_distances=dist2)


def group_rows(feats: Tensor, idx: Tensor, out: Tensor) -> None:
    grouping.gather(feats.t()[None], idx.reshape(-1, 1, 1), None, out.view(-1, feats.shape[1], 1))


def group_rows_backward(gradient: Tensor, idx: Tensor, out: Tensor) -> None:
    by_member = gradient.reshape(-1, out.shape[1], 1)
    grouping.scatter(by_member, idx.reshape(-1, 1, 1), None, out.t()[None])


def stable_knn(xyz: Tensor, at: Tensor, idx: Tensor, dist2: Tensor) -> None:
    rules = dict(k=idx.shape[2], cap=math.inf, stable=True, in_sample=True)
    point_search.find_nearest(batched(xyz, at), idx, dist2, **rules)


_BATCHED: Functions = {
    "furthestsampling_cuda": point_search.SAMPLE,
    "ballquery_cuda": point_search.PLAIN_BALL,
    "knnquery_cuda": with_numbers(stable_knn, "b n m nsample"),
    "knnquery_heap_cuda": point_search.KNN,
    "nearestneighbor_cuda": point_search.THREE_NN,
    **grouping.named(
        ("forward_cuda", "backward_cuda"),
        gathering=grouping.GATHER,
        grouping=grouping.GROUP,
        interpolation=grouping.INTERPOLATE,
    ),
}
_STACKED: Functions = {
    "furthestsampling_cuda": sample_stacked,
    "knnquery_cuda": with_numbers(knn_by_ends, "m nsample"),
    "grouping_forward_cuda": with_numbers(group_rows, "m nsample c"),
    "grouping_backward_cuda": with_numbers(group_rows_backward, "m nsample c"),
    "interpolation_forward_cuda": with_numbers(grouping.interpolate_stacked, "n c k"),
    "interpolation_backward_cuda": with_numbers(grouping.interpolate_stacked_backward, "n c k"),
}


def _is_batched(extension: Extension) -> bool:
    return bool(extension.functions_called() & (_BATCHED.keys() - _STACKED.keys()))


_ABOUT = "point sampling, search and grouping"
SHIMS = [
    Shim("pointops_cuda", _ABOUT, _BATCHED, fits=_is_batched),
    Shim("pointops_cuda", _ABOUT, _STACKED, fits=lambda extension: not _is_batched(extension)),
    Shim("pointops2_cuda", _ABOUT, _STACKED),
]
