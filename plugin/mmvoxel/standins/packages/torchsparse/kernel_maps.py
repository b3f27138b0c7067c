"""The kernel maps in a tensor's `kmaps`, by which layers share tables and are transposed."""

from __future__ import annotations

import math
from typing import Any, Dict, NamedTuple, Protocol

import torch
from torch import Tensor

from ....checks import check_shape
from ....ops import cell_lookup
from ....ops.edits import Stamp, countable
from ....ops.kernel_map import KernelMap
from ....sparse.tensor import same_indices
from .cells import ONES, Triple, times
from .tensors import Sparse, SparseTensorBase

Cache = Dict[Any, Any]


class Window(Protocol):
    """A layer's geometry, with its version's rules. `units` is the stride of its input."""

    @property
    def kernel_size(self) -> Triple: ...

    @property
    def stride(self) -> Triple: ...

    def strided_cells(self, cells: Tensor, units: Triple) -> Tensor: ...

    def kernel_map(self, inputs: Tensor, outputs: Tensor, units: Triple) -> KernelMap: ...


class Level(NamedTuple):
    """A set of cells, and the kernel maps that read it."""

    cells: Tensor
    first_rows: Tensor | None  # (N,) int32 if a cell repeats. Others read only its first row.
    links: dict[Window, _Link]
    stamp: Stamp

    @classmethod
    def of(cls, cells: Tensor, first_rows: Tensor | None = None) -> Level:
        cells = countable(cells)
        return cls(cells, first_rows, {}, Stamp.of(cells))

    def is_edited(self, if_unknown: bool = True) -> bool:
        return self.stamp.is_stale(self.cells, if_unknown)


class _Link(NamedTuple):
    kernel_map: KernelMap
    coarser: Level | None  # None at stride 1, as a level that held itself would keep GPU memory


def level_of(x: SparseTensorBase, kmaps: Cache) -> Level:
    level = kmaps.get(x.stride)
    if level is None or level.is_edited() or not same_indices(level.cells, x.C):
        if x.C.dtype != torch.int32:
            raise TypeError(f"coords has dtype {x.C.dtype}, but it must be int32; use coords.int()")
        check_shape("coords", x.C, (len(x.F), 4), x.F)
        found = cell_lookup.distinct(x.C)
        first_rows = found.rows[found.inverse].int() if len(found.rows) < len(x.C) else None
        level = kmaps[x.stride] = Level.of(x.C, first_rows)
    return level


def without_later_rows(table: Tensor, first_rows: Tensor | None) -> None:
    if first_rows is not None:
        is_later = first_rows != torch.arange(len(first_rows), device=first_rows.device)
        table.masked_fill_(is_later[:, None], -1)


def _link(level: Level, units: Triple, window: Window) -> _Link:
    """Unlike in our own layers, a cell's later rows are not added to its first.

    They are read only by themselves, at the centre of an odd kernel with stride 1.
    """
    coarser = None
    if window.stride != ONES:
        coarser = Level.of(window.strided_cells(level.cells, units))
    outputs = coarser or level
    found = window.kernel_map(level.cells, outputs.cells, units)
    without_later_rows(found.table, outputs.first_rows)
    without_later_rows(found.inverse, level.first_rows)
    taps = math.prod(window.kernel_size)
    centre = taps // 2 if outputs.first_rows is not None and taps % 2 else None
    return _Link(found._replace(first_outputs=outputs.first_rows, centre=centre), coarser)


def forward_map(x: Sparse, kmaps: Cache, window: Window) -> tuple[KernelMap, Sparse]:
    """The kernel map, and an output that still has x's features."""
    level, output = level_of(x, kmaps), x.with_features(x.F)
    link = level.links.get(window)
    if link is None or (link.coarser and link.coarser.is_edited()):
        link = level.links[window] = _link(level, x.stride, window)
    kmaps[x.stride, window.kernel_size, window.stride] = level, window
    output.stride = times(x.stride, window.stride)
    level = kmaps[output.stride] = link.coarser or level
    output.coords = level.cells
    return link.kernel_map, output


def finer_stride(x: SparseTensorBase, stride: Triple) -> Triple:
    return tuple(unit // step for unit, step in zip(x.stride, stride))


def transposed_map(
    x: Sparse, kmaps: Cache, kernel_size: Triple, stride: Triple
) -> tuple[KernelMap, Sparse, Any]:
    """As `forward_map`, to undo the last layer of that size and stride. Also gives its window."""
    output = x.with_features(x.F)
    output.stride = finer_stride(x, stride)
    if (output.stride, kernel_size, stride) not in kmaps:
        raise KeyError(
            f"no layer with kernel_size={kernel_size} and stride={stride} has read the cells "
            f"at stride {output.stride}, so this transposed one has none to undo; keep kmaps"
        )
    level, window = kmaps[output.stride, kernel_size, stride]
    kernel_map, coarser = level.links[window]
    if any(each.is_edited(if_unknown=False) for each in (level, coarser or level)):
        raise ValueError(
            f"the coords at stride {output.stride} or {x.stride} were edited in place after "
            "the layer between them ran, so that layer cannot be undone; edit a clone of them"
        )
    output.coords = level.cells
    return kernel_map.inverted(), output, window


def record(cmaps: Cache, kmaps: Cache, stride: Triple, entry: object) -> None:
    """`cmaps` has the first output at each stride, for projects to read."""
    if stride not in cmaps:
        cmaps[stride] = kmaps["recorded", stride] = entry


def assigned(cmaps: Cache, kmaps: Cache, stride: Triple) -> Any:
    """What the project itself has put in `cmaps`, if anything. A transposed layer returns it."""
    entry = cmaps.get(stride)
    return None if entry is kmaps.get(("recorded", stride)) else entry
