"""TorchSparse's convolution: its order of taps, its strided cells, and its cached tables."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple, Tuple

import torch
from torch import Tensor, nn
from torch.types import Device

from ....checks import check_shape
from ....ops import cell_lookup
from ....ops.cell_lookup import Offsets
from ....ops.convolution import FrozenNorm
from ....ops.edits import Stamp, countable
from ....ops.kernel_map import KernelMap
from ....sparse.module import Size
from ....sparse.tensor import same_indices
from ..cell_layers import CellConvolution, as_sizes, convolve_cells
from .layers import BatchNorm, ReLU
from .tensors import ONLY_1_4, SparseTensor, make_ntuple, refuse_2_1

Triple = Tuple[int, ...]
_ONES = 1, 1, 1


@functools.lru_cache(maxsize=256)
def _offsets(kernel_size: tuple[int, ...], steps: tuple[int, ...]) -> Offsets:
    """An odd count of taps has x fastest, and an even count has z."""
    axes = [[(at - (k - 1) // 2) * step for at in range(k)] for k, step in zip(kernel_size, steps)]
    order = -1 if math.prod(kernel_size) % 2 else 1
    return tuple((*each[::order], 0) for each in itertools.product(*axes[::order]))


def get_kernel_offsets(
    size: Size, stride: Size = 1, dilation: Size = 1, device: Device = "cpu"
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


def _aligned_cells(
    coords: Tensor, kernel_size: Triple, stride: Triple, units: Triple, none: Tensor
) -> Tensor:
    """For each input, the few multiples of the stride under its kernel, filled up with `none`."""
    taps = _offsets(kernel_size, units)
    lowest, highest = (cell_lookup.on_device((x,), coords.device) for x in (min(taps), max(taps)))
    steps = [s * unit for s, unit in zip(stride, units)]
    axes = [range(0, -k * unit, -step) for k, unit, step in zip(kernel_size, units, steps)]
    last = cell_lookup.floored(coords + highest, (*steps, 1))
    cells = cell_lookup.reached_from(last, tuple(itertools.product(*axes, [0])))
    cells = cells.view(len(coords), -1, 4)
    is_on_units = (coords == cell_lookup.floored(coords, (*units, 1))).all(1, keepdim=True)
    is_reached = (cells >= (coords + lowest)[:, None]).all(2) & is_on_units
    return torch.where(is_reached[..., None], cells, none).flatten(0, 1)


def spdownsample(
    coords: Tensor, stride: Size = 2, kernel_size: Size = 2, tensor_stride: Size = 1
) -> Tensor:
    stride, kernel_size, units = (make_ntuple(x, 3) for x in (stride, kernel_size, tensor_stride))
    steps, wanted = (*(a * b for a, b in zip(stride, units)), 1), None
    if all(s in (1, k) for s, k in zip(stride, kernel_size)) or not len(coords):
        cells = cell_lookup.floored(coords, steps)
    else:  # each aligned cell that an input reaches, but none below the whole batch's least
        least = coords.amin(0)
        cells = _aligned_cells(coords, kernel_size, stride, units, least - 1)
        wanted = (cells >= least).all(1)
    return _sorted(cells[cell_lookup.distinct(cells, wanted).rows])


class _Level(NamedTuple):
    """A set of cells, and the kernel maps that read it."""

    cells: Tensor
    first_rows: Tensor | None  # (N,) int32 if a cell repeats. Others read only its first row.
    links: dict[tuple[Triple, Triple], _Link]  # by kernel size and stride
    stamp: Stamp

    @classmethod
    def of(cls, cells: Tensor, first_rows: Tensor | None = None) -> _Level:
        cells = countable(cells)
        return cls(cells, first_rows, {}, Stamp.of(cells))

    def is_edited(self, if_unknown: bool = True) -> bool:
        return self.stamp.is_stale(self.cells, if_unknown)


class _Link(NamedTuple):
    kernel_map: KernelMap
    coarser: _Level | None  # None at stride 1, as a level that held itself would keep GPU memory


def _has_sample_first(cells: Tensor) -> Tensor:
    """Whether the first column counts up as samples do, and the last is spread as an axis is."""
    first, last = cells[:, 0], cells[:, 3]
    is_counting = (first[0] == 0) & (first[1:] >= first[:-1]).all()
    return is_counting & (last[1:] < last[:-1]).any() & (last.abs().max() > first[-1] + 8)


def _level_of(x: SparseTensor) -> _Level:
    level = x.kmaps.get(x.stride)
    if level is None or level.is_edited() or not same_indices(level.cells, x.C):
        if x.C.dtype != torch.int32:
            raise TypeError(f"coords has dtype {x.C.dtype}, but it must be int32; use coords.int()")
        check_shape("coords", x.C, (len(x.F), 4), x.F)
        message = f"the first column of coords looks like the sample, and not the last: {ONLY_1_4}"
        found = cell_lookup.distinct(
            x.C, fault=(_has_sample_first(x.C), message) if len(x.C) else None
        )
        first_rows = found.rows[found.inverse].int() if len(found.rows) < len(x.C) else None
        level = x.kmaps[x.stride] = _Level.of(x.C, first_rows)
    return level


def _link(level: _Level, units: Triple, kernel_size: Triple, stride: Triple) -> _Link:
    """Unlike in our own layers, a cell's later rows are not added to its first.

    They are read only by themselves, at the centre of an odd kernel with stride 1.
    """
    coarser = None
    if stride != _ONES:
        coarser = _Level.of(spdownsample(level.cells, stride, kernel_size, units))
    outputs = coarser or level
    found = cell_lookup.map_between(level.cells, outputs.cells, _offsets(kernel_size, units))
    for table, rows in ((found.table, outputs.first_rows), (found.inverse, level.first_rows)):
        if rows is not None:
            table.masked_fill_((rows != torch.arange(len(rows), device=rows.device))[:, None], -1)
    taps = math.prod(kernel_size)
    centre = taps // 2 if outputs.first_rows is not None and taps % 2 else None
    return _Link(found._replace(first_outputs=outputs.first_rows, centre=centre), coarser)


def _map_for(
    x: SparseTensor, kernel_size: Triple, stride: Triple, transposed: bool
) -> tuple[KernelMap | None, SparseTensor]:
    """The kernel map, unless each row reads only itself, and an output with x's features."""
    if not isinstance(x, SparseTensor):
        raise TypeError(f"the input is a {type(x).__name__}, but it must be a SparseTensor")
    output = x.with_features(x.F)
    if kernel_size == stride == _ONES:
        kernel_map = None
    elif transposed:
        output.stride = tuple(unit // s for unit, s in zip(x.stride, stride))
        level = x.kmaps.get((output.stride, kernel_size, stride))
        if level is None:
            raise KeyError(
                f"no layer with kernel_size={kernel_size} and stride={stride} has read the cells "
                f"at stride {output.stride}, so this transposed one has none to undo; keep kmaps"
            )
        kernel_map, coarser = level.links[kernel_size, stride]
        if any(each.is_edited(if_unknown=False) for each in (level, coarser or level)):
            raise ValueError(
                f"the coords at stride {output.stride} or {x.stride} were edited in place after "
                "the layer between them ran, so that layer cannot be undone; edit a clone of them"
            )
        kernel_map, output.coords = kernel_map.inverted(), level.cells
    else:
        level = x.kmaps[x.stride, kernel_size, stride] = _level_of(x)
        link = level.links.get((kernel_size, stride))
        if link is None or (link.coarser and link.coarser.is_edited()):
            level.links[kernel_size, stride] = _link(level, x.stride, kernel_size, stride)
        kernel_map, coarser = level.links[kernel_size, stride]
        output.stride = tuple(unit * s for unit, s in zip(x.stride, stride))
        level = x.kmaps[output.stride] = coarser or level
        output.coords = level.cells
    output.cmaps.setdefault(output.stride, output.coords)
    return kernel_map, output


def _geometry(
    kernel_size: Size, stride: Size, dilation: Size, *newer: str
) -> tuple[Triple, Triple]:
    """As in the original, whose weights were trained so, the dilation changes nothing."""
    refuse_2_1(*newer)
    if dilation == 0:
        refuse_2_1("padding")  # which 2.1 takes in its place
    make_ntuple(dilation, 3)
    return as_sizes("kernel_size", kernel_size, 3), as_sizes("stride", stride, 3)


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Size,
    bias: Tensor | None = None,
    stride: Size = 1,
    dilation: Size = 1,
    transposed: bool = False,
    **newer: object,
) -> SparseTensor:
    geometry = _geometry(kernel_size, stride, dilation, *newer)
    kernel_map, output = _map_for(input, *geometry, transposed)
    return output.with_features(convolve_cells(input.F, weight, bias, kernel_map))


class Conv3d(CellConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        dilation: Size = 1,
        bias: bool = False,
        transposed: bool = False,
        **newer: object,
    ) -> None:
        kernel_size, stride = _geometry(kernel_size, stride, dilation, *newer)
        taps = math.prod(kernel_size)
        bias_shape = (out_channels,) if bias else None
        tap_axes = [taps] if taps > 1 else []
        super().__init__(in_channels, out_channels, tap_axes, bias_shape, transposed)
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.transposed, self.kernel_volume = transposed, taps

    def forward(self, input: SparseTensor) -> SparseTensor:
        return self.forward_fused(input)

    _plain_forward = forward

    def forward_fused(
        self,
        x: SparseTensor,
        norm: FrozenNorm | None = None,
        residual: SparseTensor | None = None,
        relu: bool = False,
    ) -> SparseTensor:
        kernel_map, output = _map_for(x, self.kernel_size, self.stride, self.transposed)
        fused = norm, None if residual is None else residual.F, relu
        output.feats = convolve_cells(x.F, self.kernel, self.bias, kernel_map, *fused)
        return output

    def _torch_form(self, module: nn.Module) -> nn.Module | None:
        return module if type(module) in (BatchNorm, ReLU) else None

    def extra_repr(self) -> str:
        geometry = f"kernel_size={self.kernel_size}, stride={self.stride}"
        return f"{self.in_channels}, {self.out_channels}, {geometry}, transposed={self.transposed}"
