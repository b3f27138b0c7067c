"""TorchSparse's functions between points and cells, and those that prepare a batch."""

from __future__ import annotations

import functools
from typing import Any, Sequence

import numpy as np
import torch
from torch import Tensor

from ....checks import check_shape
from ....ops.cell_lookup import find_rows
from ....ops.scatter import count_groups, scatter
from ..cell_layers import corner_weights
from .cells import get_kernel_offsets
from .tensors import Sparse, SparseTensorBase

_FNV_START, _FNV_PRIME = 14695981039346656037 - 2**64, 1099511628211


def sphash(coords: Tensor, offsets: Tensor | None = None) -> Tensor:
    """FNV-1a, folded to 60 bits. SPVCNN orders its cells by these values."""
    check_shape("coords", coords, (None, 4), coords)
    hashed: Any = _FNV_START
    for axis, column in enumerate(coords.long().unbind(1)):
        moved = column if offsets is None or axis == 3 else column + offsets[:, axis, None]
        hashed = ((moved & 0xFFFFFFFF) ^ hashed) * _FNV_PRIME
    return (hashed >> 60 & 15) ^ (hashed & 2**60 - 1)


def sphashquery(queries: Tensor, references: Tensor) -> Tensor:
    halves = (torch.stack([x >> 32, x], -1).view(-1, 2).int() for x in (references, queries))
    return find_rows(*halves).view(queries.shape).long()  # type: ignore[arg-type]


def spcount(coords: Tensor, num: int) -> Tensor:
    return count_groups(coords, int(num))


@torch.no_grad()
def calc_ti_weights(coords: Tensor, idx_query: Tensor, scale: float = 1) -> Tensor:
    """(8, N), with z fastest. The corners that exist share the whole weight."""
    check_shape("idx_query", idx_query, (8, len(coords)), coords)
    upper = coords[:, :3] / scale - (coords[:, :3] / scale).floor()
    is_upper = get_kernel_offsets(2, device=coords.device)[:, None].bool()
    weights = corner_weights(upper, is_upper).masked_fill(idx_query == -1, 0)
    return weights / (weights.sum(0) + 1e-8)


def sparse_quantize(
    coords: np.ndarray,
    voxel_size: float | Sequence[float] = 1,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
) -> Any:
    """The cells are sorted, and each has the index of its first point."""
    columns = np.floor(np.asarray(coords).T / np.broadcast_to(voxel_size, 3)[:, None], order="C")
    least, most = columns.min(1, initial=2**30 - 1), columns.max(1, initial=1 - 2**30)
    if not ((least > -(2**30)) & (most < 2**30)).all():
        raise ValueError("coords has a cell beyond 2^30, or NaN; drop those points first")
    cells = np.stack([(x - low).astype(np.int32) for x, low in zip(columns, least)], 1)
    # The largest -row of each cell is its first, and float64 holds every row exactly.
    rows = torch.from_numpy(-np.arange(len(cells), dtype=np.float64)[:, None])
    found = scatter(rows, torch.from_numpy(cells), "max", with_map=return_inverse)
    firsts, cells, inverse = (each.numpy() for each in found[:3])
    index, inverse = -firsts[:, 0].astype(np.int64), inverse.astype(np.int64)
    wanted = [cells + least.astype(np.int32)]
    if return_index:
        wanted.append(index)
    if return_inverse:
        wanted.append(inverse)
    return wanted if len(wanted) > 1 else wanted[0]


@functools.wraps(sparse_quantize, assigned=())
def sparse_quantize_from_least(*args: Any, **options: Any) -> Any:
    """In 1.4, the cells come back counted from their least."""
    found = sparse_quantize(*args, **options)
    for column in (found[0] if isinstance(found, list) else found).T:
        column -= column.min(initial=2**30)
    return found


def sparse_collate(inputs: Sequence[Sparse]) -> Sparse:
    if len({each.stride for each in inputs}) > 1:
        raise ValueError(f"the samples have strides {[x.stride for x in inputs]}, but must agree")
    kind, pad = inputs[0].plain_type(), torch.nn.functional.pad
    side = (0, 1) if kind.sample_column else (1, 0)
    cells = [pad(torch.as_tensor(x.C), side, value=sample) for sample, x in enumerate(inputs)]
    features = torch.cat([torch.as_tensor(each.F) for each in inputs])
    return kind(features, torch.cat(cells), inputs[0].stride)


def sparse_collate_fn(inputs: Sequence[Any]) -> Any:
    def collate(values: list[Any]) -> Any:
        if isinstance(values[0], (np.ndarray, Tensor)):
            return torch.stack(list(map(torch.as_tensor, values)))
        is_sparse = isinstance(values[0], SparseTensorBase)
        return sparse_collate(values) if is_sparse else sparse_collate_fn(values)

    if not isinstance(inputs[0], dict):
        return inputs
    return {name: collate([each[name] for each in inputs]) for name in inputs[0]}
