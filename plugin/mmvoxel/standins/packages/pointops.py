"""What Pointcept's models call of its `pointops`. An `offset` has the row that ends each sample."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._native.arguments import wide_dtype
from ...ops.rows import gather_rows
from ..batches import check_on_cpu
from ..extensions.pointops import nearest_by_ends, sample_by_ends
from ..package_swap import Package
from ..shims import by_name


def farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    idx = xyz.new_empty(int(new_offset[-1]), dtype=torch.int32)
    sample_by_ends(xyz, offset, new_offset, None, idx)
    return idx


def knn_query(
    nsample: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Rows and distances. A missing neighbour is -1, at a distance of 1e5."""
    if new_xyz is None or new_offset is None:
        new_xyz, new_offset = xyz, offset
    call = nearest_by_ends(xyz, new_xyz, offset, new_offset, nsample)
    rows, squared_distances = call.results("rows", "squared_distances")
    return rows, squared_distances.sqrt_()


def _widened(feat: Tensor) -> Tensor:
    """The original gives float32 for half features, as under autocast."""
    return feat.to(wide_dtype(feat.dtype))


def grouping(
    idx: Tensor, feat: Tensor, xyz: Tensor, new_xyz: Tensor | None = None, with_xyz: bool = False
) -> Tensor:
    """(M, K, C), after each neighbour's offset from its centre if `with_xyz`. -1 gives zeros."""
    check_on_cpu("idx", idx, len(feat), lowest=-1)
    table = _widened(torch.cat([xyz, feat], 1) if with_xyz else feat)
    grouped = gather_rows(table, idx.int().reshape(-1, 1), None, None)
    grouped = grouped.view(*idx.shape, table.shape[1])
    if with_xyz:
        grouped[..., :3] -= (xyz if new_xyz is None else new_xyz)[:, None] * (idx >= 0)[..., None]
    return grouped


def knn_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    if idx is None:
        if nsample is None or offset is None:
            raise ValueError("knn_query_and_group needs either idx, or nsample and offset")
        idx, _ = knn_query(nsample, xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """By inverse distance. As in the original, a missing neighbour is the batch's last point."""
    rows, distances = knn_query(k, xyz, offset, new_xyz, new_offset)
    table, weights = _widened(feat), distances.add_(1e-8).reciprocal_()
    weights = weights.div_(weights.sum(1, keepdim=True)).to(table.dtype)
    check_on_cpu("the neighbours", rows, len(feat), "rows of feat", lowest=-1)
    return gather_rows(table, rows.masked_fill_(rows < 0, len(feat) - 1), weights, None)


def offset2batch(offset: Tensor) -> Tensor:
    return torch.repeat_interleave(offset.diff(prepend=offset.new_zeros(1)).long())


def batch2offset(batch: Tensor) -> Tensor:
    return batch.bincount().cumsum(0, dtype=torch.int32)


_FUNCTIONS = {
    **by_name(farthest_point_sampling, knn_query, grouping, knn_query_and_group, interpolation),
    **by_name(offset2batch, batch2offset),
}
POINTOPS = Package("pointops", {"pointops": _FUNCTIONS}, may_be_vendored=True)
