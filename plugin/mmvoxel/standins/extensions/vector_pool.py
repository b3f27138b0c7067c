"""PV-RCNN++'s local neighbours and vector pooling.

A caller guesses how long its lists must be, and calls again if the count that it gets is larger.
"""

from __future__ import annotations

import math
from typing import Sequence

import torch
from torch import Tensor

from ..._native import abi
from ...ops import search_kernels as kernels
from ...ops.grouping import check_rows
from ...ops.point_search import NO_CELLS, check_radii
from ...ops.ragged import Ragged
from ...ops.rows import gather_rows, scatter_rows
from ...ops.scatter import count_groups
from ..batches import stacked, triples
from ..shims import Functions, Shim, fill, with_numbers

_MOST_NEIGHBOURS = 1000


class _Regions:
    """Closed balls or cubes around the centres."""

    def __init__(self, stacks: Sequence[Tensor], reach: float, neighbor_type: int) -> None:
        check_radii(reach)
        self.points, self.centres = stacked(*stacks[:2]), stacked(*stacks[2:])
        self.reach, self.kind = reach, abi.CLOSED_BALL if neighbor_type == 1 else abi.CLOSED_CUBE

    def _search(self, centres: Ragged, k: int, cells: Sequence[int] = NO_CELLS) -> Tensor:
        return kernels.points_within(*self.points, *centres, k, self.kind, self.reach, 0.0, cells)

    def first(self, most: int) -> tuple[Tensor, Tensor]:
        """Each found point's row and centre, by centre. Only crowded centres get long rows."""
        left, k = torch.arange(len(self.centres.rows)).to(self.centres.offsets), 128
        found: list[tuple[Tensor, Tensor]] = []
        while len(left) or not found:
            offsets = torch.searchsorted(left, self.centres.offsets).int()
            rows = self._search(Ragged(self.centres.rows[left.long()], offsets), min(k, most))
            is_cut_short = (rows[:, -1] >= 0) & (k < most)
            centres, places = ((rows >= 0) & ~is_cut_short[:, None]).nonzero(as_tuple=True)
            found.append((rows[centres, places], left[centres].long()))
            left, k = left[is_cut_short], 8 * k
        rows, centres = map(torch.cat, zip(*found))
        centres, order = centres.sort(stable=True, dim=0)
        return rows[order], centres

    def offsets(self, point_rows: Tensor, centre_rows: Tensor) -> Tensor:
        return self.points.rows[point_rows.long()] - self.centres.rows[centre_rows]

    def all_in_cells(self, grid: Sequence[int], nsample: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each accepted point's row, its centre and its cell."""
        rows, centres = self.first(nsample if nsample > 0 else len(self.points.rows) + 1)
        reach = self.points.rows.new_tensor(self.reach)
        steps = (self.offsets(rows, centres) + reach) / (reach * 2 / reach.new_tensor(grid))
        x, y, z = steps.long().unbind(1)
        return rows, centres, ((x * grid[1] + y) * grid[2] + z).clamp(max=math.prod(grid) - 1)

    def first_in_cells(self, grid: Sequence[int], nsample: int) -> tuple[Tensor, Tensor, Tensor]:
        rows = self._search(self.centres, math.prod(grid), grid)
        if 0 < nsample < rows.shape[1]:
            ranked = rows.masked_fill(rows < 0, len(self.points.rows)).sort(1).values
            rows = rows.masked_fill(rows > ranked[:, nsample - 1, None], -1)
        centres, cells = (rows >= 0).nonzero(as_tuple=True)
        return rows[centres, cells], centres, cells


def _fill_start(buffer: Tensor, entries: Tensor) -> None:
    buffer[: len(entries)] = entries[: len(buffer)]


def list_neighbours(*tensors: Tensor, reach: float, nsample: int, neighbor_type: int) -> None:
    *stacks, lists, spans, total = tensors
    most = min(nsample, _MOST_NEIGHBOURS) if nsample > 0 else _MOST_NEIGHBOURS
    rows, centres = _Regions(stacks, reach, neighbor_type).first(most)
    lengths = count_groups(centres, len(spans)).long()
    _fill_start(lists, rows)
    fill([spans, total], [torch.stack([lengths.cumsum(0) - lengths, lengths], 1), lengths.sum()])


def three_nn_in_lists(
    xyz: Tensor, at: Tensor, spots: Tensor, idx: Tensor, dist2: Tensor, lists: Tensor, spans: Tensor
) -> None:
    check_rows("a list of neighbours", lists, len(xyz))
    rows, distances = kernels.nearest_listed(triples(xyz), spots.float(), lists, spans)
    fill([idx, dist2], [torch.where(rows < 0, x[..., :1], x) for x in (rows, distances)])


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
    regions = _Regions([xyz, xyz_counts, at, at_counts], reach, neighbor_type)
    width = out.shape[1] // (x * y * z)
    find = regions.first_in_cells if pooling_type else regions.all_in_cells
    rows, centres, cells = find((x, y, z), nsample)
    folds = feats.reshape(len(feats), feats.shape[1] // width, width)
    members = gather_rows(folds[:, -1] if pooling_type else folds.sum(1), rows[:, None], None, None)
    slots = centres * (x * y * z) + cells
    sums = [members, regions.offsets(rows, centres)] if use_xyz else [members]
    index = slots.int()[:, None]
    fill([out, out_xyz], [scatter_rows(each, index, None, None, counts.numel()) for each in sums])
    fill([counts], [count_groups(slots, counts.numel())])
    _fill_start(accepted, torch.stack([rows.long(), centres, cells], 1))
    return len(rows)


def vector_pool_backward(gradient: Tensor, counts: Tensor, accepted: Tensor, out: Tensor) -> None:
    """As in the original, every channel gets its fold's gradient, even one that was overwritten."""
    width = gradient.shape[1] // counts.shape[1]
    slots = accepted[:, 1:2] * counts.shape[1] + accepted[:, 2:]
    shares = gather_rows(gradient.reshape(-1, width), slots, None, counts.flatten())
    folded = scatter_rows(shares, accepted[:, :1], None, None, len(out))
    out.copy_(folded.repeat(1, out.shape[1] // width))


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
