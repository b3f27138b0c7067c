"""Which input rows each output of a sparse convolution or pool reads."""

from __future__ import annotations

import functools
import math
from ctypes import addressof
from typing import Any, NamedTuple, Sequence

from torch import Tensor

from .._native import abi
from .._native.launch import Launcher, address
from .._native.threads import contiguous

SUBMANIFOLD, REGULAR, TRANSPOSED = abi.SUBMANIFOLD, abi.REGULAR, abi.TRANSPOSED
MAX_EXTENT = 2**30


class Window(NamedTuple):
    """A layer's geometry. Each tuple has one entry per axis."""

    kind: int
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def output_shape(self, shape: Sequence[int]) -> list[int]:
        axes = zip(shape, *self[1:])
        if self.kind == REGULAR:
            return [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
        if self.kind == TRANSPOSED:  # as in spconv, dilation does not enlarge it
            return [(n - 1) * s - 2 * p + k for n, k, s, p, _ in axes]
        return list(shape)

    @property
    def is_symmetric(self) -> bool:
        """Whether its table, read from the last tap to the first, is its own inverse."""
        return self.kind == SUBMANIFOLD and all(size % 2 for size in self.kernel_size)

    def __str__(self) -> str:
        names = ("kernel_size", "dilation") if self.kind == SUBMANIFOLD else self._fields[1:]
        settings = ", ".join(f"{name}={list(getattr(self, name))}" for name in names)
        return f"a {('submanifold', 'regular', 'transposed')[self.kind]} layer with {settings}"


def submanifold_window(kernel_size: Sequence[int], dilation: Sequence[int]) -> Window:
    padding = tuple(k // 2 * d for k, d in zip(kernel_size, dilation))
    return Window(SUBMANIFOLD, tuple(kernel_size), (1,) * len(padding), padding, tuple(dilation))


class Tables(NamedTuple):
    """A neighbour table and its inverse, each with the order in which CUDA visits its rows."""

    table: Tensor  # (outputs, taps): the input row, or -1
    order: Tensor | None
    inverse: Tensor  # (inputs, taps): the output row, or -1
    inverse_order: Tensor | None
    # An odd submanifold kernel's inverse is its own table, read from the last tap to the first.
    table_is_mirrored: bool = False
    inverse_is_mirrored: bool = False

    def inverted(self) -> Tables:
        return Tables(*self[2:4], *self[:2], self.inverse_is_mirrored, self.table_is_mirrored)


class Neighbours(NamedTuple):
    """What a layer stores under its `indice_key`. Fields that spconv also has use its names."""

    window: Window
    indices: Tensor
    spatial_shape: list[int]
    out_indices: Tensor
    out_spatial_shape: list[int]
    tables: Tables
    # (inputs,): for each row, the first row with the same cell. None if no cell repeats, or in a
    # traced graph if none may. Only those first rows appear in the tables.
    first_rows: Tensor | None


def checked_output_shape(window: Window, shape: list[int]) -> list[int]:
    output = window.output_shape(shape)
    if not 1 <= min(output) <= max(output) <= MAX_EXTENT:
        raise ValueError(
            f"{window} turns spatial_shape {shape} into {output}, but each size must be "
            "from 1 to 2^30; change the shape, the kernel or the padding"
        )
    return output


@functools.lru_cache(maxsize=256)
def _lay_out(shape: tuple[int, ...], windows: tuple[Window, ...]) -> tuple[bytes, list[list[int]]]:
    """Returns the packed `mmv_window` structs, and the input's shape followed by each output's."""
    shapes, structs = [list(shape)], (abi.Window * len(windows))()
    flat = 3 - len(shape)
    for at, window in enumerate(windows):
        output = checked_output_shape(window, shapes[-1])
        shapes.append(output)
        kind, kernel, stride, padding, dilation = window
        ones = (1,) * flat
        structs[at] = abi.Window(
            kind,
            kernel + ones,
            stride + ones,
            padding + (0,) * flat,
            dilation + ones,
            (*output, *ones),
        )
    return bytes(structs), shapes


def find_neighbours(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sequence[int],
    windows: tuple[Window, ...],
    hint: str = "",
    with_inverses: bool = True,
) -> list[Neighbours]:
    """Builds the neighbour tables of consecutive layers, waiting for the device only once.

    `indices` is (N, 1 + axes) int32. A row outside the batch or the shape raises ValueError, whose
    message ends with `hint`. With `with_inverses=False`, the tables serve only a forward pass.
    """
    packed, shapes = _lay_out(tuple(spatial_shape), windows)
    structs = (abi.Window * len(windows)).from_buffer_copy(packed)
    rows, columns = indices.shape
    readable, launcher = contiguous(indices), Launcher(indices.device)
    args = abi.NeighboursArgs(
        addressof(structs),
        readable.data_ptr(),
        len(windows),
        rows,
        columns,
        batch_size,
        (*spatial_shape, 1)[:3],
    )
    launcher.run("mmv_neighbours_plan", args)
    if args.first_outside >= 0:
        raise ValueError(
            f"row {args.first_outside} has the index {tuple(indices[args.first_outside].tolist())}"
            f", which is outside a batch of {batch_size} with spatial_shape {shapes[0]}. "
            + (hint or "An index is the sample, then the cell; drop the rows that are outside.")
        )
    first_rows = launcher.empty(rows) if args.first_repeated >= 0 else None
    args.first_rows = address(first_rows)
    all_tables = _allocate_tables(launcher, args, windows, structs, with_inverses)
    found = []
    for window, struct, tables, shape, out_shape in zip(
        windows, structs, all_tables, shapes, shapes[1:]
    ):
        out_indices = indices
        if window.kind != SUBMANIFOLD:
            out_indices = launcher.empty(struct.outputs, columns)
            struct.output_indices = out_indices.data_ptr()
        found.append(
            Neighbours(
                window, indices, list(shape), out_indices, list(out_shape), tables, first_rows
            )
        )
        if window.kind != SUBMANIFOLD:
            indices, first_rows = out_indices, None
    launcher.run("mmv_neighbours_write", args)
    return found


def _allocate_tables(
    launcher: Launcher,
    args: abi.Struct,
    windows: Sequence[Window],
    structs: Sequence[abi.Struct],
    with_inverses: bool,
) -> list[Tables]:
    """Tables that must be cleared share one array, so that a single launch clears them all."""
    layouts, inputs = [], args.inputs  # the rows of a window's tables, its taps, and its symmetry
    for window, struct in zip(windows, structs):
        taps, is_symmetric = math.prod(window.kernel_size), window.is_symmetric
        has_inverse = with_inverses and not is_symmetric
        layouts.append(([struct.outputs] + [inputs] * has_inverse, taps, is_symmetric))
        inputs = struct.outputs
    entries = [n * taps for rows, taps, is_symmetric in layouts if not is_symmetric for n in rows]
    memory = launcher.empty(sum(entries))
    args.tables, args.table_entries = memory.data_ptr(), sum(entries)
    cleared, found = iter(memory.split_with_sizes(entries) if entries else ()), []
    for struct, (rows, taps, is_symmetric) in zip(structs, layouts):
        pairs: list[Any] = [
            (
                launcher.empty(n, taps) if is_symmetric else next(cleared).view(n, taps),
                launcher.empty(n),
            )
            for n in rows
        ]
        forward, inverse = pairs[0], pairs[1] if pairs[1:] else (None, None)
        struct.table, struct.order, struct.inverse_table, struct.inverse_order = map(
            address, forward + inverse
        )
        found.append(
            Tables._make((*forward, *(forward if is_symmetric else inverse), False, is_symmetric))
        )
    return found
