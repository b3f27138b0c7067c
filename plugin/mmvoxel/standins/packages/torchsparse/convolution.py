"""TorchSparse's convolution: its order of taps, its strided cells, and its cached tables."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple, Sequence

import torch
from torch import Tensor

from ....checks import check_shape
from ....ops import cell_lookup
from ....ops.cell_lookup import Offsets
from ....ops.neighbours import Tables
from ....ops.rows import gather_rows
from ....sparse.tensor import add_repeated_rows, same_indices
from ..cell_layers import CellConvolution, Epilogue, as_sizes, convolve_rows
from .tensors import ONLY_1_4, SparseTensor, make_ntuple, refuse_2_1

_ONES = 1, 1, 1


@functools.lru_cache(maxsize=256)
def _offsets(kernel_size: tuple[int, ...], steps: tuple[int, ...]) -> Offsets:
    """An odd count of taps has x fastest, and an even count has z."""
    axes = [[(at - (k - 1) // 2) * step for at in range(k)] for k, step in zip(kernel_size, steps)]
    order = -1 if math.prod(kernel_size) % 2 else 1
    return tuple((*each[::order], 0) for each in itertools.product(*axes[::order]))


def get_kernel_offsets(
    size: Any, stride: Any = 1, dilation: Any = 1, device: Any = "cpu"
) -> Tensor:
    steps = tuple(a * b for a, b in zip(make_ntuple(stride, 3), make_ntuple(dilation, 3)))
    offsets = _offsets(as_sizes("kernel_size", size, 3), steps)
    indexed = torch.empty(0, device=device).device
    return cell_lookup.on_device(offsets, indexed)[:, :3].clone()


def _sorted(cells: Tensor) -> Tensor:
    """By sample, x, y and z."""
    for major, minor in ((1, 2), (3, 0)):
        keys = cells[:, major].long() * 2**32 + cells[:, minor] + 2**31
        cells = cells[keys.sort(stable=True, dim=0).indices]
    return cells


def spdownsample(
    coords: Tensor, stride: Any = 2, kernel_size: Any = 2, tensor_stride: Any = 1
) -> Tensor:
    stride, kernel_size, units = (make_ntuple(x, 3) for x in (stride, kernel_size, tensor_stride))
    steps, wanted = (*(a * b for a, b in zip(stride, units)), 1), None
    if all(s in (1, k) for s, k in zip(stride, kernel_size)) or not len(coords):
        cells = cell_lookup.floored(coords, steps)
    else:  # each aligned cell that an input reaches, but none below the whole batch's least
        cells = cell_lookup.reached_from(coords, _offsets(kernel_size, units))
        wanted = ((cells == cell_lookup.floored(cells, steps)) & (cells >= coords.amin(0))).all(1)
    return _sorted(cells[cell_lookup.distinct(cells, wanted).rows])


class _Level(NamedTuple):
    """A set of cells, and the tables that read it."""

    cells: Tensor
    first_rows: Tensor | None  # (N,) int32 if a cell repeats. Only its first row is then read.
    links: dict[Any, tuple[Tables, _Level]]


def _has_sample_first(cells: Tensor) -> Tensor:
    """Whether the first column counts up as samples do, and the last is spread as an axis is."""
    first, last = cells[:, 0], cells[:, 3]
    is_counting = (first[0] == 0) & (first[1:] >= first[:-1]).all()
    return is_counting & (last[1:] < last[:-1]).any() & (last.abs().max() > first[-1] + 8)


def _level_of(x: SparseTensor) -> _Level:
    level = x.kmaps.get(x.stride)
    if level is None or not same_indices(level.cells, x.C):
        if x.C.dtype != torch.int32:
            raise TypeError(f"coords has dtype {x.C.dtype}, but it must be int32; use coords.int()")
        check_shape("coords", x.C, (len(x.F), 4), x.F)
        message = f"the first column of coords looks like the sample, and not the last: {ONLY_1_4}"
        found = cell_lookup.distinct(
            x.C, fault=(_has_sample_first(x.C), message) if len(x.C) else None
        )
        first_rows = found.rows[found.inverse].int() if len(found.rows) < len(x.C) else None
        level = x.kmaps[x.stride] = _Level(x.C, first_rows, {})
    return level


def _link(level: _Level, units: Any, kernel_size: Any, stride: Any) -> tuple[Tables, _Level]:
    if (kernel_size, stride) not in level.links:
        outputs = level
        if stride != _ONES:
            outputs = _Level(spdownsample(level.cells, stride, kernel_size, units), None, {})
        tables = cell_lookup.tables_between(
            level.cells, outputs.cells, _offsets(kernel_size, units)
        )
        for table, rows in ((tables.table, outputs.first_rows), (tables.inverse, level.first_rows)):
            if rows is not None:
                table.masked_fill_(
                    (rows != torch.arange(len(rows), device=rows.device))[:, None], -1
                )
        # Without its own level, which would be a cycle that keeps a GPU's memory.
        level.links[kernel_size, stride] = tables, outputs._replace(links={})
    tables, outputs = level.links[kernel_size, stride]
    return tables, level if stride == _ONES else outputs


def _convolve(
    x: SparseTensor,
    kernel: Tensor,
    bias: Any,
    kernel_size: Any,
    stride: Any,
    transposed: bool,
    epilogue: Epilogue,
) -> SparseTensor:
    if not isinstance(x, SparseTensor):
        raise TypeError(f"the input is a {type(x).__name__}, but it must be a SparseTensor")
    features, output = x.F, x.with_features(x.F)
    tables = spread = None
    if transposed and (kernel_size, stride) != (_ONES, _ONES):
        output.stride = tuple(unit // s for unit, s in zip(x.stride, stride))
        level = x.kmaps.get((output.stride, kernel_size, stride))
        if level is None:
            raise KeyError(
                f"no layer with kernel_size={kernel_size} and stride={stride} has read the cells "
                f"at stride {output.stride}, so this transposed one has none to undo; keep kmaps"
            )
        tables, output.coords = level.links[kernel_size, stride][0].inverted(), level.cells
        if stride == _ONES and level.first_rows is not None:
            features = add_repeated_rows(features, level.first_rows)
    elif (kernel_size, stride) != (_ONES, _ONES):
        level = x.kmaps[x.stride, kernel_size, stride] = _level_of(x)
        tables, level = _link(level, x.stride, kernel_size, stride)
        output.stride = tuple(unit * s for unit, s in zip(x.stride, stride))
        output.coords, spread, x.kmaps[output.stride] = level.cells, level.first_rows, level
    output.feats = convolve_rows(features, kernel, bias, tables, epilogue)
    if spread is not None:
        output.feats = gather_rows(output.feats, spread[:, None], None, None)
    output.cmaps.setdefault(output.stride, output.coords)
    return output


def _geometry(
    kernel_size: Any, stride: Any, dilation: Any, newer: Sequence[str]
) -> tuple[Any, Any]:
    """As in the original, whose weights were trained so, the dilation changes nothing."""
    refuse_2_1(*newer, *["padding"] * (dilation == 0))  # which 2.1 takes in its place
    make_ntuple(dilation, 3)
    return as_sizes("kernel_size", kernel_size, 3), as_sizes("stride", stride, 3)


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Any,
    bias: Tensor | None = None,
    stride: Any = 1,
    dilation: Any = 1,
    transposed: bool = False,
    **newer: Any,
) -> SparseTensor:
    geometry = _geometry(kernel_size, stride, dilation, list(newer))
    return _convolve(input, weight, bias, *geometry, transposed, Epilogue())


class Conv3d(CellConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        transposed: bool = False,
        **newer: Any,
    ) -> None:
        kernel_size, stride = _geometry(kernel_size, stride, dilation, list(newer))
        taps = math.prod(kernel_size)
        bias_shape = (out_channels,) if bias else None
        super().__init__(in_channels, out_channels, [taps] * (taps > 1), bias_shape, transposed)
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.transposed, self.kernel_volume = transposed, taps

    def convolve(self, x: SparseTensor, epilogue: Epilogue) -> SparseTensor:
        geometry = self.kernel_size, self.stride, self.transposed
        return _convolve(x, self.kernel, self.bias, *geometry, epilogue)

    def forward(self, input: SparseTensor) -> SparseTensor:
        return self.in_sequence(input)

    def extra_repr(self) -> str:
        geometry = f"kernel_size={self.kernel_size}, stride={self.stride}"
        return f"{self.in_channels}, {self.out_channels}, {geometry}, transposed={self.transposed}"
