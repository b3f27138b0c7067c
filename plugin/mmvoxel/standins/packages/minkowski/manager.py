"""The sets of cells that related tensors share, each under a key, and the maps between them."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple, Sequence

import torch
from torch import Tensor

from ....checks import check_shape, check_tensor
from ....ops import cell_lookup
from ....ops.cell_lookup import Distinct, Offsets
from ....ops.edits import Stamp, countable
from ....ops.kernel_map import KernelMap
from ....sparse.module import Size
from ..cell_layers import as_sizes
from .kernels import check_dimension


class CoordinateMapKey(NamedTuple):
    stride: tuple[int, ...]
    tag: str = ""

    def get_tensor_stride(self) -> list[int]:
        return list(self.stride)

    def get_key(self) -> tuple[list[int], str]:
        return list(self.stride), self.tag


Key = CoordinateMapKey


def distinct_cells(coordinates: Tensor) -> tuple[Tensor, Distinct]:
    """Floors them, and finds those that differ, in order of appearance."""
    fault = None
    if coordinates.dtype != torch.int32:
        fits = (coordinates.double().abs() < 2**31).all()
        fault = ~fits, "coordinates has NaN, or a cell beyond 2^31; drop those points first"
        coordinates = (
            coordinates.floor() if coordinates.is_floating_point() else coordinates
        ).int()
    found = cell_lookup.distinct(coordinates, fault=fault)
    return coordinates.index_select(0, found.rows), found


class CoordinateManager:
    def __init__(self, D: int = 0, *hints: object, **more_hints: object) -> None:
        """The hints choose among the original's threads and allocators, and change no result."""
        check_dimension(D)
        self.D = D
        self._cells: dict[Key, Tensor] = {}
        self._unseen: list[Tensor] = []  # the samples of given cells, until `origin` has them
        self._maps: dict[tuple[Key, Key, Offsets], KernelMap] = {}
        self._origin: Any = None
        self._stamps: dict[Key, Stamp] = {}
        self._new_tags: dict[Key, str] = {}  # for what is strided from cells that were edited

    def get_coordinates(self, key: Key) -> Tensor:
        if key not in self._cells:
            raise ValueError(f"{key} is not this manager's; pass the manager that goes with it")
        return self._cells[key]

    def size(self, key: Key) -> int:
        return len(self.get_coordinates(key))

    def add(self, cells: Tensor, stride: Sequence[int], tag: str = "") -> Key:
        """The cells must be distinct. A key that is taken gets a new tag."""
        key = Key(tuple(stride), tag)
        key = Key(key.stride, f"{tag}#{len(self._cells)}") if key in self._cells else key
        self._cells[key] = countable(cells)
        self._stamps[key] = Stamp.of(self._cells[key])
        return key

    def _notice_edits(self, key: Key) -> None:
        """If the cells were edited in place, forgets all that was derived from them."""
        cells = self.get_coordinates(key)
        stamp = self._stamps[key]
        if not stamp.is_stale(cells):
            return
        if len(cell_lookup.distinct(cells).rows) < len(cells):
            raise ValueError(
                "the coordinates were edited in place, and now repeat a cell; make a new "
                "SparseTensor of them, which merges such rows"
            )
        self._maps = {pair: each for pair, each in self._maps.items() if key not in pair[:2]}
        if stamp.is_stale(cells, if_unknown=False):  # a mere copy keeps its coarser cells
            self._new_tags[key] = f"{key.tag}#edit {cells._version} at {key.stride}"
            self._unseen.append(cells[:, 0])
        self._stamps[key] = Stamp.of(cells)

    def add_new(self, cells: Tensor, stride: Sequence[int], purpose: str) -> Key:
        """Under a tag that no stride has yet, so that strided layers make their cells afresh."""
        return self.add(cells, stride, f"{purpose}#{len(self._cells)}")

    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: Size = 1, string_id: str = ""
    ) -> tuple[Key, Distinct]:
        check_tensor("coordinates", coordinates)
        check_shape("coordinates", coordinates, (None, 1 + self.D), coordinates)
        cells, found = distinct_cells(coordinates.detach())
        self._unseen.append(cells[:, 0])
        return self.add(cells, as_sizes("tensor_stride", tensor_stride, self.D), string_id), found

    def stride(self, key: Key, stride: Size) -> Key:
        """Every layer with this stride shares these cells, whatever its kernel."""
        steps = as_sizes("stride", stride, self.D)
        if max(steps) == 1:
            return key
        self._notice_edits(key)
        tag = self._new_tags.get(key, key.tag)
        coarse = Key(tuple(unit * step for unit, step in zip(key.stride, steps)), tag)
        if coarse not in self._cells:
            cells = cell_lookup.floored(self.get_coordinates(key), (1, *coarse.stride))
            self.add(distinct_cells(cells)[0], *coarse)
        return coarse

    def finer(self, key: Key, stride: Sequence[int], offsets: Offsets, expand: bool) -> Key:
        """The untagged cells of that stride. If there are none, or with `expand`, all in reach.

        Cells that were strided from edited ones go back to those that the same edit gave.
        """
        for tag in (key.tag, "") if key.tag in self._new_tags.values() else ("",):
            if not expand and Key(tuple(stride), tag) in self._cells:
                return Key(tuple(stride), tag)
        reached = cell_lookup.reached_from(self.get_coordinates(key), offsets)
        return self.add(distinct_cells(reached)[0], stride)

    def kernel_map(self, source: Key, target: Key, offsets: Offsets) -> KernelMap:
        self._notice_edits(source)
        self._notice_edits(target)
        if (source, target, offsets) not in self._maps:
            sets = self.get_coordinates(source), self.get_coordinates(target)
            self._maps[source, target, offsets] = cell_lookup.map_between(*sets, offsets)
        return self._maps[source, target, offsets]

    def origin(self) -> Key:
        """Of a cell for each sample, in order, which global pools fill."""
        for key in list(self._cells):
            self._notice_edits(key)
        if self._unseen:
            known = [self._cells[self._origin][:, 0]] if self._origin else []
            samples, self._unseen = torch.cat(known + self._unseen).unique(), []
            if not known or len(samples) > len(known[0]):
                cells = torch.nn.functional.pad(samples[:, None], (0, self.D))
                self._origin = self.add(cells, (0,) * self.D)
        return self._origin

    def rows_by_sample(self, key: Key, origin: Key) -> Tensor:
        """(N, 1): the row in `origin` of each cell's sample."""
        samples = torch.nn.functional.pad(self.get_coordinates(key)[:, :1], (0, self.D))
        return cell_lookup.find_rows(self.get_coordinates(origin), samples)

    def batch_size(self) -> int:
        samples = self.get_coordinates(self.origin())[:, 0]
        return int(samples[-1]) + 1 if len(samples) else 0


class SparseTensorOperationMode(enum.Enum):
    SEPARATE_COORDINATE_MANAGER, SHARE_COORDINATE_MANAGER = range(2)


@dataclass
class _Sharing:
    mode: SparseTensorOperationMode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
    manager: CoordinateManager | None = None


_sharing = _Sharing()


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    return _sharing.mode


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    _sharing.mode = SparseTensorOperationMode(operation_mode)


def global_coordinate_manager() -> CoordinateManager | None:
    return _sharing.manager


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    _sharing.manager = coordinate_manager


def clear_global_coordinate_manager() -> None:
    _sharing.manager = None


def manager_for_a_new_tensor(D: int) -> CoordinateManager:
    if _sharing.mode is SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER:
        return CoordinateManager(D)
    _sharing.manager = _sharing.manager or CoordinateManager(D)
    return _sharing.manager
