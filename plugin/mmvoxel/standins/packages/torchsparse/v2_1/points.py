"""The look-ups between points and cells that TorchSparse 2.1 added or changed."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.types import Device

from .....checks import check_shape
from .....ops.cell_lookup import find_rows
from .. import points
from ..cells import tap_offsets
from ..tensors import make_ntuple

_ROWS_PER_BLOCK = 128


def calc_ti_weights(coords: Tensor, idx_query: Tensor, scale: float = 1) -> Tensor:
    """(N, 8), as `idx_query` is."""
    check_shape("idx_query", idx_query, (len(coords), 8), coords)
    return points.calc_ti_weights(coords, idx_query.t(), scale).t().contiguous()


def make_tensor(x: object, dtype: torch.dtype, device: Device) -> Tensor:
    return torch.tensor(x, dtype=dtype, device=device)


def make_divisible(x: int, divisor: int) -> int:
    return x + -x % divisor


def _as_results(rows: Tensor) -> Tensor:
    """Counted from 1, with 0 for none, and filled up to whole blocks."""
    spare = rows.new_zeros(-len(rows) % _ROWS_PER_BLOCK, *rows.shape[1:])
    return torch.cat([rows + 1, spare]).int()


class GPUHashTable:
    """Its cells are x, y, z and then the sample. It does not use the storage that it is given."""

    def __init__(self, *storage: Tensor | int) -> None:
        self._held: Tensor | None = None

    def _insert(self, held: Tensor) -> None:
        if self._held is not None:
            raise ValueError("mmvoxel's GPUHashTable is filled only once; make a new one")
        self._held = held.clone()

    insert_coords = insert_vals = _insert

    def _contents(self) -> Tensor:
        if self._held is None:
            raise ValueError("this GPUHashTable is empty; look up in the one that was filled")
        return self._held

    def lookup_vals(self, keys: Tensor) -> Tensor:
        return _as_results(points.sphashquery(keys, self._contents()))

    def lookup_coords(
        self, coords: Tensor, kernel_sizes: Tensor, strides: Tensor, kernel_volume: int
    ) -> Tensor:
        queries = coords * torch.nn.functional.pad(strides, (0, 1), value=1)
        offsets = tap_offsets(make_ntuple(kernel_sizes, 3), 3)
        return _as_results(find_rows(self._contents(), queries, offsets))
