"""MinkowskiEngine's tensors. A cell is the sample and up to four axes, in the input's units."""

from __future__ import annotations

import enum
import operator
from typing import Any, Callable, Sequence

import torch
from torch import Tensor
from torch.types import Device

from ...._native.arguments import wide_dtype
from ....checks import check_shape, check_tensor
from ....ops import cell_lookup
from ....ops.rows import gather_rows
from ....ops.scatter import count_groups, reduce_groups
from ....sparse.module import Size
from ..cell_layers import alias, as_sizes, corner_weights, to_grid
from .kernels import box_offsets
from .manager import CoordinateManager, Key, distinct_cells, manager_for_a_new_tensor


class SparseTensorQuantizationMode(enum.Enum):
    RANDOM_SUBSAMPLE, UNWEIGHTED_AVERAGE, UNWEIGHTED_SUM, NO_QUANTIZATION, MAX_POOL = range(5)


class MinkowskiAlgorithm(enum.Enum):
    """Accepted as a hint. There is one algorithm."""

    DEFAULT, MEMORY_EFFICIENT, SPEED_OPTIMIZED = range(3)


_Mode = SparseTensorQuantizationMode
_REDUCTIONS = {_Mode.UNWEIGHTED_AVERAGE: "mean", _Mode.UNWEIGHTED_SUM: "sum", _Mode.MAX_POOL: "max"}


def _of_features(name: str) -> Any:
    return property(lambda x: getattr(x.F, name))


def _converting(method: str) -> Any:
    def convert(x: Rows) -> Rows:
        x._F = getattr(x.F, method)()
        return x

    return convert


class Rows:
    """Features, with a row of coordinates for each."""

    C: Any
    F = features = property(lambda x: x._F)
    coordinates = property(lambda x: x.C)
    D = dimension = _D = property(lambda x: x.coordinate_manager.D)
    # Projects use the original's private names too.
    _C, _manager = alias("C"), alias("coordinate_manager")
    _batchwise_row_indices = _batch_rows = property(lambda x: x.decomposition_permutations)
    shape, size, dtype, device = map(_of_features, ("shape", "size", "dtype", "device"))
    requires_grad, requires_grad_ = map(_of_features, ("requires_grad", "requires_grad_"))
    float, double, detach = map(_converting, ("float", "double", "detach"))

    def _hold(
        self,
        features: Tensor,
        coordinates: Any,
        manager: Any,
        requires_grad: bool | None,
        device: Device,
    ) -> Any:
        """Returns the coordinates, on the device."""
        check_tensor("features", features)
        self._F = features if device is None else features.to(device)
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)
        if coordinates is not None:
            check_tensor("coordinates", coordinates)
            coordinates = coordinates if device is None else coordinates.to(device)
            check_shape("coordinates", coordinates, (len(features), None), self._F)
        self.coordinate_manager = manager or manager_for_a_new_tensor(coordinates.shape[1] - 1)
        return coordinates

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{type(self).__name__}.{name} is not in mmvoxel's MinkowskiEngine")

    def with_features(self, features: Tensor) -> Any:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _F=features)
        return other

    def __len__(self) -> int:
        return len(self.F)

    def _batch_size(self) -> int:
        return int(self.C[:, 0].max()) + 1 if len(self) else 0

    @property
    def decomposition_permutations(self) -> list[Tensor]:
        samples, order = self.C[:, 0].long().sort(stable=True, dim=0)
        return list(order.split(count_groups(samples, self._batch_size()).tolist()))

    @property
    def decomposed_coordinates(self) -> list[Tensor]:
        return [self.C[rows, 1:] for rows in self.decomposition_permutations]

    @property
    def decomposed_features(self) -> list[Tensor]:
        return [self.F[rows] for rows in self.decomposition_permutations]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> Tensor:
        return self.C[self.decomposition_permutations[batch_index], 1:]

    def features_at(self, batch_index: int) -> Tensor:
        return self.F[self.decomposition_permutations[batch_index]]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[Tensor, Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)


def _combining(combine: Callable[[Tensor, Tensor], Tensor]) -> Any:
    def combined(x: SparseTensor, other: SparseTensor | Tensor) -> SparseTensor:
        if not isinstance(other, SparseTensor):
            return x.with_features(combine(x.F, other))
        if x.coordinate_map_key == x.key_of(other):
            return x.with_features(combine(x.F, other.F))
        cells, found = distinct_cells(torch.cat([x.C, other.C]))  # those of x come first
        values = torch.cat([x.F, x.F.new_zeros(len(cells) - len(x), x.shape[1])])
        rows = found.inverse[len(x) :]
        results = combine(values[rows], other.F)
        key = x.coordinate_manager.add_new(cells, x.tensor_stride, "union")
        return x.at(key, values.to(results.dtype).index_copy(0, rows, results))

    return combined


def _updating(update: Callable[[Tensor, Tensor], Tensor]) -> Any:
    def updated(x: SparseTensor, other: SparseTensor) -> SparseTensor:
        x.check_same_cells(other)
        x._F = update(x.F, other.F)
        return x

    return updated


class SparseTensor(Rows):
    C = property(lambda x: x.coordinate_manager.get_coordinates(x.coordinate_map_key))
    tensor_stride = property(lambda x: x.coordinate_map_key.get_tensor_stride())
    coordinate_key = property(lambda x: x.coordinate_map_key)
    __add__, __sub__, __mul__, __truediv__ = map(
        _combining, (operator.add, operator.sub, operator.mul, operator.truediv)
    )
    __iadd__, __isub__, __imul__ = map(_updating, (operator.iadd, operator.isub, operator.imul))

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Size = 1,
        coordinate_map_key: Any = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: _Mode = _Mode.RANDOM_SUBSAMPLE,
        allocator_type: object = None,
        minkowski_algorithm: object = None,
        requires_grad: bool | None = None,
        device: Device = None,
    ) -> None:
        if (coordinates is None) != bool(coordinate_map_key and coordinate_manager):
            raise ValueError(
                "pass either coordinates, or coordinate_map_key and coordinate_manager"
            )
        coordinates = self._hold(features, coordinates, coordinate_manager, requires_grad, device)
        self.coordinate_map_key = coordinate_map_key
        self.quantization_mode = _Mode(quantization_mode)
        if coordinates is None:
            check_shape("features", self.F, (len(self.C), None), self.C)
            return
        self.coordinate_map_key, found = self.coordinate_manager.insert_and_map(
            coordinates, tensor_stride
        )
        self.unique_index: Tensor = found.rows
        self.inverse_mapping: Tensor = found.inverse
        if len(found.rows) == len(self):
            return
        if quantization_mode == _Mode.NO_QUANTIZATION:
            raise ValueError("coordinates repeats a cell, so it cannot go with NO_QUANTIZATION")
        reduce = _REDUCTIONS.get(quantization_mode)
        self._F = (
            reduce_groups(self.F, found.inverse, len(found.rows), reduce)
            if reduce
            else self.F[found.rows]
        )

    def at(self, key: Key, features: Tensor) -> SparseTensor:
        return SparseTensor(
            features, coordinate_map_key=key, coordinate_manager=self.coordinate_manager
        )

    def key_of(self, other: SparseTensor) -> Key:
        if other.coordinate_manager is not self.coordinate_manager:
            raise ValueError(
                "the sparse tensors have different coordinate managers; make the second with "
                "coordinate_manager=first.coordinate_manager"
            )
        return other.coordinate_map_key

    def check_same_cells(self, other: SparseTensor, key: Key | None = None) -> None:
        """`other` must be at this tensor's key, or at `key` of this tensor's manager."""
        key = key or self.coordinate_map_key
        if self.key_of(other) != key:
            raise ValueError(
                f"the tensors must have one key here, but have {key} and "
                f"{other.coordinate_map_key}; `a + b` takes the union of their cells"
            )

    def _batch_size(self) -> int:
        return self.coordinate_manager.batch_size()

    def corners_of(self, query_coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of the cells around each point, or -1, and their multilinear weights."""
        check_shape("query_coordinates", query_coordinates, (None, 1 + self.D), self.F)
        units, places = (1, *self.tensor_stride), query_coordinates.to(wide_dtype(self.dtype))
        low = cell_lookup.floored(places.floor().int(), units)
        offsets = box_offsets((2,) * self.D, units[1:])
        upper = ((places - low) / cell_lookup.on_device((units,), self.device))[:, None, 1:]
        is_upper = cell_lookup.on_device(offsets, self.device)[:, 1:] > 0
        return cell_lookup.find_rows(self.C, low, offsets), corner_weights(upper, is_upper)

    def features_at_coordinates(self, query_coordinates: Tensor) -> Tensor:
        """A corner that is absent counts as 0."""
        return gather_rows(self.F, *self.corners_of(query_coordinates), None)

    def interpolate(self, X: TensorField) -> TensorField:
        return X.with_features(self.features_at_coordinates(X.C))

    def slice(self, X: TensorField | SparseTensor) -> TensorField:
        """Gives each point its cell's features, or zeros. A sparse tensor's are its given rows."""
        if isinstance(X, SparseTensor):
            self.check_same_cells(X)
            rows = X.inverse_mapping
            return TensorField(self.F[rows], self.C[rows], coordinate_manager=self._manager)
        return X.with_features(
            gather_rows(self.F, X.rows_in(self.C, self.tensor_stride), None, None)
        )

    def cat_slice(self, X: TensorField) -> TensorField:
        if not isinstance(X, TensorField):
            raise TypeError(f"cat_slice was given a {type(X).__name__}, but takes a TensorField")
        return cat(self.slice(X), X)

    def dense(
        self,
        shape: Sequence[int] | None = None,
        min_coordinate: Tensor | int | None = None,
        contract_stride: bool = True,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The (samples, channels, ...) tensor, its least cell, and the stride.

        As in the original, the grid starts at 0 unless `min_coordinate` is given.
        """
        places, stride = self.C[:, 1:], torch.tensor(self.tensor_stride).int().to(self.device)
        if min_coordinate is not None:
            least = torch.as_tensor(min_coordinate).to(places).reshape(1, -1)
            if (least % stride).any():
                raise ValueError(f"min_coordinate must be a multiple of {self.tensor_stride}")
            places = places - least
        else:
            least = places.amin(0, keepdim=True) if len(self) else places.new_zeros(self.D)
            if (least < 0).any():
                raise ValueError(f"the least cell is {least[0].tolist()}, so give a min_coordinate")
        if contract_stride:
            places = torch.div(places, stride, rounding_mode="floor")
        cells = torch.cat([self.C[:, :1], places], 1)
        if shape is None and not len(self):
            raise ValueError("the tensor has no rows, so dense() needs a shape")
        extent = (cells.amax(0) + 1).tolist() if shape is None else [shape[0], *shape[2:]]
        return to_grid(self.F, cells, extent).movedim(-1, 1).contiguous(), least, stride

    def __repr__(self) -> str:
        return f"SparseTensor(features={tuple(self.shape)}, key={self.coordinate_map_key})"


def check_sparse(x: object) -> None:
    if not isinstance(x, SparseTensor):
        raise TypeError(
            f"the input is a {type(x).__name__}, but this layer of mmvoxel's takes a SparseTensor"
        )


class TensorField(Rows):
    """Points, which `sparse` puts into cells."""

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor,
        *,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: _Mode = _Mode.UNWEIGHTED_AVERAGE,
        allocator_type: object = None,
        minkowski_algorithm: object = None,
        requires_grad: bool | None = None,
        device: Device = None,
    ) -> None:
        places = self._hold(features, coordinates, coordinate_manager, requires_grad, device)
        self.C, self.quantization_mode = places.to(wide_dtype(places.dtype)), quantization_mode

    def sparse(
        self, tensor_stride: Size = 1, *, quantization_mode: _Mode | None = None
    ) -> SparseTensor:
        units = self.C.new_tensor([1, *as_sizes("tensor_stride", tensor_stride, self.D)])
        cells, mode = (self.C / units).floor() * units, quantization_mode or self.quantization_mode
        return SparseTensor(self.F, cells, tensor_stride, None, self.coordinate_manager, mode)

    def rows_in(self, cells: Tensor, stride: Sequence[int]) -> Tensor:
        """(N, 1): the row of each point's cell, or -1."""
        return cell_lookup.find_rows(cells, cell_lookup.floored(self.C.floor().int(), (1, *stride)))

    def inverse_mapping(self, sparse_tensor_map_key: Key) -> Tensor:
        cells = self.coordinate_manager.get_coordinates(sparse_tensor_map_key)
        return self.rows_in(cells, sparse_tensor_map_key.stride)[:, 0].long()


def cat(*tensors: Any) -> Any:
    first, *others = tensors[0] if len(tensors) == 1 else tensors
    if isinstance(first, SparseTensor):
        for other in others:
            first.check_same_cells(other)
    return first.with_features(torch.cat([each.F for each in (first, *others)], 1))
