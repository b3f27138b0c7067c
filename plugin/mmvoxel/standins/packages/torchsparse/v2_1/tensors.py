"""The tensor of TorchSparse 2.1, and the functions that join and fill tensors."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor

from .....checks import as_extents
from .....ops.cell_lookup import find_rows
from .....ops.scatter import reduce_groups
from .....sparse.module import Size
from ...cell_layers import to_grid
from .. import tensors
from ..cells import sorted_distinct
from ..tensors import SparseTensorBase, attribute_of
from .settings import cache_for_a_new_tensor


class SparseTensor(SparseTensorBase):
    sample_column = 0
    cmaps, kmaps = attribute_of("1.4", "cmaps"), attribute_of("1.4", "kmaps")

    def __init__(
        self, feats: Any, coords: Any, stride: Size = 1, spatial_range: Sequence[int] | None = None
    ) -> None:
        super().__init__(feats, coords, stride)
        # The number of samples, and then of cells along each axis.
        self.spatial_range = None if spatial_range is None else tuple(spatial_range)
        self._caches = cache_for_a_new_tensor()

    def half(self) -> SparseTensor:
        self.feats = self.feats.half()
        return self

    def dense(self) -> Tensor:
        if self.spatial_range is None:
            raise ValueError("dense() needs a tensor with a spatial_range")
        return to_dense(self.feats, self.coords, self.spatial_range)


def to_dense(feats: Tensor, coords: Tensor, spatial_range: Sequence[int]) -> Tensor:
    """(samples, x, y, z, channels)."""
    return to_grid(feats, coords, as_extents("spatial_range", spatial_range, 4, 0))


def cat(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """As in the original, the result has no spatial range, which changes later strided cells."""
    output = tensors.cat(inputs)
    output.spatial_range = None
    return output


def generative_add(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """The sum on the union of the cells. All else comes from the tensor with more rows."""
    both = torch.cat([a.C, b.C])
    cells = sorted_distinct(both)
    sums = reduce_groups(torch.cat([a.F, b.F]), find_rows(cells, both)[:, 0], len(cells), "sum")
    output = (a if len(a.F) >= len(b.F) else b).with_features(sums)
    output.coords = cells
    return output
