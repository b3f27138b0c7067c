"""Which input rows each output of a sparse convolution or pool reads."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, Sequence

from torch import Tensor

from .._native import abi, tracing
from .._native.arguments import Arguments
from .._native.launch import Call
from .edits import Stamp, countable, counting_edits
from .kernel_map import KernelMap

SUBMANIFOLD, REGULAR, TRANSPOSED = abi.SUBMANIFOLD, abi.REGULAR, abi.TRANSPOSED
MAX_EXTENT = 2**30
_WINDOW = abi.STRUCTS["window"]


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
        if self.kind == TRANSPOSED:  # dilation does not enlarge it
            return [(n - 1) * s - 2 * p + k for n, k, s, p, _ in axes]
        return list(shape)

    @property
    def is_symmetric(self) -> bool:
        """Whether its table, read from the last tap to the first, is its own inverse."""
        return self.kind == SUBMANIFOLD and all(size % 2 for size in self.kernel_size)

    def kernel_map(self, tables: Sequence[Tensor], first_rows: Tensor | None) -> KernelMap:
        """From the table and its order, and the same of the inverse unless it is symmetric."""
        table, order = tables[:2]
        inverse, inverse_order = tables[:2] if self.is_symmetric else tables[2:]
        forward_and_back = table, order, inverse, inverse_order, False, self.is_symmetric
        if first_rows is None or self.kind != SUBMANIFOLD:
            return KernelMap(*forward_and_back, first_rows)
        centre = 0
        for size in self.kernel_size:
            centre = centre * size + size // 2
        return KernelMap(*forward_and_back, first_rows, first_rows, centre)

    def __str__(self) -> str:
        names = ("kernel_size", "dilation") if self.kind == SUBMANIFOLD else self._fields[1:]
        settings = ", ".join(f"{name}={list(getattr(self, name))}" for name in names)
        return f"a {('submanifold', 'regular', 'transposed')[self.kind]} layer with {settings}"


def submanifold_window(kernel_size: Sequence[int], dilation: Sequence[int]) -> Window:
    padding = tuple(k // 2 * d for k, d in zip(kernel_size, dilation))
    return Window(SUBMANIFOLD, tuple(kernel_size), (1,) * len(padding), padding, tuple(dilation))


class LayerMap(NamedTuple):
    """What a layer stores under its `indice_key`: its kernel map, and the cells on both sides."""

    window: Window
    indices: Tensor
    spatial_shape: list[int]
    out_indices: Tensor
    out_spatial_shape: list[int]
    kernel_map: KernelMap
    stamps: tuple[Any, ...]  # the `Stamp` of both sets of indices or, in a traced graph, a copy

    def is_outdated(self, if_unknown: bool) -> bool:
        """Whether its indices have been edited in place. A graph fails instead, as it runs.

        There is no telling after a deep copy or a pickle, or for tables from outside the graph.
        """
        if not isinstance(self.stamps[0], Tensor):
            if tracing.is_compiling():
                return if_unknown
            given, made = self.stamps
            return given.is_stale(self.indices, if_unknown) or made.is_stale(
                self.out_indices, if_unknown
            )
        if tracing.is_exporting_onnx():
            return False
        for indices, before in zip((self.indices, self.out_indices), self.stamps):
            tracing.check_in_graph(indices == before, "indices were edited after a layer read them")
        return False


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
    shapes, structs = [list(shape)], (_WINDOW * len(windows))()
    ones = (1,) * (3 - len(shape))
    for at, window in enumerate(windows):
        output = checked_output_shape(window, shapes[-1])
        shapes.append(output)
        structs[at] = _WINDOW(
            kind=window.kind,
            kernel=window.kernel_size + ones,
            stride=window.stride + ones,
            padding=window.padding + (0,) * len(ones),
            dilation=window.dilation + ones,
            output_shape=(*output, *ones),
        )
    return bytes(structs), shapes


@counting_edits
def find_neighbours(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sequence[int],
    windows: tuple[Window, ...],
    hint: str = "",
) -> list[LayerMap]:
    """Builds the neighbour tables of consecutive layers, waiting for the device only once.

    `indices` is (N, 1 + axes) int32. A row outside the batch or the shape raises ValueError, whose
    message ends with `hint`.
    """
    indices = countable(indices)
    packed, shapes = _lay_out(tuple(spatial_shape), windows)
    structs = (_WINDOW * len(windows)).from_buffer_copy(packed)
    call = Call("neighbours_plan", indices.device, columns=1 + len(spatial_shape), indices=indices)
    call.set(window_count=len(windows), batch_size=batch_size, shape=(*spatial_shape, 1)[:3])
    call.point_to("windows", structs)
    call.run()
    args = call.struct
    if args.first_outside >= 0:
        raise ValueError(
            f"row {args.first_outside} has the index {tuple(indices[args.first_outside].tolist())}"
            f", which is outside a batch of {batch_size} with spatial_shape {shapes[0]}. "
            + (hint or "An index is the sample, then the cell; drop the rows that are outside.")
        )
    first_rows = call.output("first_rows") if args.first_repeated >= 0 else None
    by_window = [Arguments(struct, call.device) for struct in structs]
    all_tables, found = _allocate_tables(call, windows, by_window), []
    for window, own, tables, shape, out_shape in zip(
        windows, by_window, all_tables, shapes, shapes[1:]
    ):
        out_indices = indices if window.kind == SUBMANIFOLD else own.output("output_indices")
        cells = indices, list(shape), out_indices, list(out_shape)
        stamps = Stamp.of(indices), Stamp.of(out_indices)
        found.append(LayerMap(window, *cells, window.kernel_map(tables, first_rows), stamps))
        if window.kind != SUBMANIFOLD:
            indices, first_rows = out_indices, None
    call.run("neighbours_write")
    return found


def _allocate_tables(
    call: Call, windows: Sequence[Window], by_window: Sequence[Arguments]
) -> list[list[Tensor]]:
    """Tables that must be cleared share one array, so that a single launch clears them all."""
    inputs, shapes = call.struct.inputs, []
    for window, own in zip(windows, by_window):
        outputs, taps = own.struct.outputs, math.prod(window.kernel_size)
        own.sizes.update(inputs=inputs, outputs=outputs, taps=taps, columns=call.struct.columns)
        if not window.is_symmetric:
            shapes += [(outputs, taps), (inputs, taps)]
        inputs = outputs
    entries = list(map(math.prod, shapes))
    call.set(table_entries=sum(entries))
    cleared = map(Tensor.view, call.output("tables").split_with_sizes(entries or [0]), shapes)
    found = []
    for window, own in zip(windows, by_window):
        is_symmetric = window.is_symmetric
        table = own.output("table", into=None if is_symmetric else next(cleared))
        tables = [table, own.output("order")]
        if not is_symmetric:
            tables += [own.output("inverse_table", into=next(cleared)), own.output("inverse_order")]
        found.append(tables)
    return found
