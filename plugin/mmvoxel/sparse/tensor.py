"""The sparse tensor."""

from __future__ import annotations

import math
from typing import Any, Hashable, Sequence

import torch
from torch import Tensor

from .._native import abi, tracing
from ..checks import MAX_POINTS, as_coors, as_extents, check_features, has_shape, is_whole
from ..errors import TracingError
from ..ops.neighbours import LayerMap, Window, submanifold_window
from ..ops.traced_neighbours import layer_maps
from .apply_map import merge_repeats

MAX_BATCH_SIZE = 2**30
# An older torch.compile cannot read an object's `__dict__`, so it copies these by name.
_COMPILES_VARS = tracing.HAS_TORCH_LIBRARY and torch.__version__ >= "2.13"
_ATTRIBUTES = """features indices spatial_shape batch_size grid voxel_num indice_dict benchmark
    force_algo _valid _distinct_indices""".split()  # noqa: SIM905


class SparseConvTensor:
    """Features at the occupied cells of a batch of 2D or 3D grids, as in spconv.

    The rows of all samples are stored together, without padding. `features` and `indices` may be
    assigned to. `a + b` adds features row by row, so both must have the same indices.

    Args:
        features: (N, C) floats.
        indices: (N, 1 + axes) integers, stored as int32: the sample index, then the cell. Rows may
            come in any order. Rows that share a cell add up.
        spatial_shape: the grid's size along each of the 2 or 3 axes.
        batch_size: the number of samples, including empty ones.
        grid, voxel_num: kept as attributes and, as in spconv's torch layers, not used.
        indice_dict: the neighbour tables that earlier layers stored, by `indice_key`.
        benchmark, enable_timer: spconv's profiling switches. They must be False; use
            torch.profiler instead.
        permanent_thrust_allocator, force_algo: accepted for compatibility with spconv, and ignored.

    Example:
        >>> from mmvoxel import sparse
        >>> indices = torch.tensor([[0, 0, 1], [1, 1, 0]])  # sample, then cell
        >>> x = sparse.SparseConvTensor(torch.tensor([[5.0], [7.0]]), indices, [2, 2], batch_size=2)
        >>> x.dense().tolist()
        [[[[0.0, 5.0], [0.0, 0.0]]], [[[0.0, 0.0], [7.0, 0.0]]]]
    """

    _distinct_indices: Tensor | None = None  # `indices`, if a layer made them, so that none repeats
    _last_map: tuple[LayerMap, int] | None = None  # a submanifold layer's, and the batch size

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Hashable, LayerMap] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: object = None,
    ) -> None:
        if benchmark or enable_timer:
            raise ValueError("benchmark and enable_timer are not supported; use torch.profiler")
        self.features, self.indices = features, indices
        self.spatial_shape: Any = spatial_shape
        self.batch_size = batch_size
        self.grid, self.voxel_num = grid, voxel_num
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.benchmark, self.force_algo = benchmark, force_algo
        self._valid: tuple[Any, ...] = ()
        self.validate()

    def validate(self) -> None:
        """Checks the attributes' types and shapes, and converts `indices` to int32.

        Layers call it, because attributes may have been assigned. It does not check that the
        indices lie inside the grid; building a neighbour table does.
        """
        if self._is_as_validated():
            return
        shape = self.spatial_shape
        if not hasattr(shape, "__len__") or len(shape) not in (2, 3):
            raise ValueError(f"spatial_shape is {shape!r}, but it must have 2 or 3 sizes")
        self.spatial_shape = as_extents("spatial_shape", shape, len(shape), 1)
        self.batch_size = _as_batch_size(self.batch_size)
        check_features("features", self.features)
        wanted = (self.features.shape[0], 1 + len(shape))
        self.indices = as_coors(self.indices, wanted, self.features, "indices")
        self._valid = ([*self.spatial_shape], self.batch_size)

    def _is_as_validated(self) -> bool:
        """A fast form of `validate` for the usual case, since every layer calls it."""
        if tracing.is_compiling():
            return False
        features, indices, shape = self.features, self.indices, self.spatial_shape
        if type(features) is not Tensor or type(indices) is not Tensor or type(shape) is not list:
            return False
        size = features.shape
        return (
            type(self.batch_size) is int
            and (shape, self.batch_size) == self._valid
            and len(size) == 2
            and indices.shape == (size[0], len(shape) + 1)
            and size[0] <= MAX_POINTS
            and indices.dtype is torch.int32
            and features.dtype in abi.DTYPES
            and features.layout is indices.layout is torch.strided
            and features.device == indices.device
            and (features.is_cuda or features.device.type == "cpu")
        )

    @classmethod
    def from_dense(cls, x: Tensor) -> SparseConvTensor:
        """Makes a sparse tensor from the cells that have a nonzero channel.

        Args:
            x: `(B, *spatial_shape, C)` floats, with the channels last.

        Returns:
            A `SparseConvTensor` whose rows are sorted by sample and cell.

        Example:
            >>> from mmvoxel import sparse
            >>> x = sparse.SparseConvTensor.from_dense(torch.tensor([[[[0.0], [5.0]]]]))
            >>> x.features.tolist(), x.indices.tolist(), x.spatial_shape
            ([[5.0]], [[0, 0, 1]], [1, 2])
        """
        present = (x != 0).any(-1)  # (B, *spatial_shape)
        return cls(x[present], present.nonzero().int(), x.shape[1:-1], x.shape[0])

    @property
    def spatial_size(self) -> int:
        """The number of cells in one sample's grid."""
        return math.prod(self.spatial_shape)

    def shadow_copy(self) -> SparseConvTensor:
        """Returns a shallow copy, which shares this one's tensors and `indice_dict`."""
        copy = object.__new__(type(self))
        if _COMPILES_VARS or not tracing.is_compiling():
            copy.__dict__.update(self.__dict__)
        else:
            for name in _ATTRIBUTES:
                setattr(copy, name, getattr(self, name))
        return copy

    def replace_feature(self, feature: Tensor) -> SparseConvTensor:
        """Returns a sparse tensor with the same cells and neighbour tables, but new features.

        Args:
            feature: (N, D) floats, with a row for each row of `indices`. D may differ from C.

        Example:
            >>> from mmvoxel import sparse
            >>> x = sparse.SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 1, 0]]), [2, 2], 1)
            >>> x.replace_feature(x.features * 3).features.tolist(), x.features.tolist()
            ([[3.0]], [[1.0]])
        """
        copy = self.shadow_copy()
        copy.features = feature
        return copy

    def select_by_index(self, valid_indices: Tensor) -> SparseConvTensor:
        """Returns a sparse tensor with only some of the rows, and no neighbour tables.

        Args:
            valid_indices: row numbers, or a mask.

        Example:
            >>> from mmvoxel import sparse
            >>> x = sparse.SparseConvTensor.from_dense(torch.tensor([[[[4.0], [5.0]]]]))
            >>> x.select_by_index(x.features[:, 0] > 4).indices.tolist()
            [[0, 0, 1]]
        """
        copy = self.replace_feature(self.features[valid_indices])
        copy.indices, copy.indice_dict = self.indices[valid_indices], {}
        return copy

    def minus(self) -> SparseConvTensor:
        """Returns a sparse tensor with the same cells, and the features negated."""
        return self.replace_feature(-self.features)

    def find_indice_pair(self, key: Hashable) -> LayerMap | None:
        """Returns the neighbour tables that a layer stored under `key`, or None."""
        return self.indice_dict.get(key)

    def _layer_map(self, window: Window) -> LayerMap:
        distinct = self.indices is self._distinct_indices
        return layer_maps(self.indices, self.batch_size, self.spatial_shape, (window,), distinct)[0]

    def _reused_map(self, window: Window) -> LayerMap:
        """Submanifold layers in a row share a map, even with no key, as in mmdet3d's blocks."""
        if tracing.is_compiling():
            return self._layer_map(window)
        if self._last_map:
            last, batch_size = self._last_map
            geometry = last.window, last.spatial_shape, batch_size
            is_same = geometry == (window, self.spatial_shape, self.batch_size)
            if is_same and last.indices is self.indices and not last.is_outdated(if_unknown=True):
                return last
        self._last_map = self._layer_map(window), self.batch_size
        return self._last_map[0]

    def dense(self, channels_first: bool = True) -> Tensor:
        """Converts to a dense tensor. Empty cells are 0, and rows that share a cell add up.

        Args:
            channels_first: whether the channel axis comes before the spatial axes, or after them.

        Returns:
            `(batch_size, C, *spatial_shape)`, or `(batch_size, *spatial_shape, C)`.

        Example:
            >>> from mmvoxel import sparse
            >>> x = sparse.SparseConvTensor(torch.ones(1, 5), torch.tensor([[0, 1, 0]]), [2, 3], 1)
            >>> tuple(x.dense().shape), tuple(x.dense(channels_first=False).shape)
            ((1, 5, 2, 3), (1, 2, 3, 5))
        """
        self.validate()
        ones = (1,) * len(self.spatial_shape)
        kernel_map = self._layer_map(submanifold_window(ones, ones)).kernel_map
        features, indices = self.features, self.indices
        if kernel_map.first_inputs is not None:
            firsts = (kernel_map.table[:, 0] >= 0).nonzero().squeeze(1)  # (cells,)
            features = merge_repeats(features, kernel_map.first_inputs).index_select(0, firsts)
            indices = indices.index_select(0, firsts)
        axes = list(range(1, 1 + len(ones)))
        layout = [0, -1, *axes] if channels_first else [0, *axes, -1]
        return to_dense(features, indices, [self.batch_size, *self.spatial_shape], layout)

    def __add__(self, other: SparseConvTensor | Tensor) -> SparseConvTensor:
        """Adds features row by row, so another sparse tensor must have the same indices."""
        if isinstance(other, SparseConvTensor):
            if not same_indices(self.indices, other.indices):
                raise ValueError(
                    f"the sparse tensors have different indices ({len(self.indices)} and "
                    f"{len(other.indices)} rows), but + adds them row by row; use submanifold or "
                    "inverse layers between them, or add their dense() forms"
                )
            other = other.features
        return self.replace_feature(self.features + other)

    __radd__ = __add__

    def __repr__(self) -> str:
        return (
            f"SparseConvTensor(features={tuple(self.features.shape)}, "
            f"spatial_shape={self.spatial_shape}, batch_size={self.batch_size})"
        )


def _as_batch_size(value: Any) -> Any:
    """In a traced graph it may be a symbol, as `coors[-1, 0] + 1` is."""
    if tracing.is_compiling():
        value = value.item() if isinstance(value, Tensor) else value
        if isinstance(value, (int, torch.SymInt)) and not tracing.is_known(value < 0):
            torch._check(value >= 0)
            return value
    if not is_whole(value) or not 0 <= int(value) <= MAX_BATCH_SIZE:
        raise ValueError(f"batch_size is {value!r}, but it must be a whole number from 0 to 2^30")
    return int(value)


def same_indices(a: Tensor, b: Tensor) -> bool:
    """Layers pass on the same tensor object, so this seldom has to wait for the device."""
    if a is b:
        return True
    if not has_shape(a, b.shape) or a.device != b.device:
        return False
    if not tracing.is_compiling():
        return torch.equal(a, b.to(a.dtype))
    if tracing.is_exporting_onnx():
        raise TracingError(
            "two sparse tensors must have the same indices here, which an ONNX file cannot check; "
            "give them one `indices` tensor, as replace_feature does"
        )
    tracing.check_in_graph(a == b, "two sparse tensors must have the same indices")
    return True


def to_dense(
    features: Tensor, indices: Tensor, sizes: Sequence[int], layout: Sequence[int]
) -> Tensor:
    """A contiguous array, from indices that are known to be distinct and within `sizes`.

    `layout` names its axes in order: a column of `indices`, or -1 for the channels.
    """
    all_sizes = [*sizes, features.shape[1]]
    volume = features.new_zeros([all_sizes[axis] for axis in layout])
    # A (*sizes, C) view of the volume, so that the columns of `indices` index it in order.
    by_column = volume.permute([layout.index(axis) for axis in (*range(len(sizes)), -1)])
    by_column[indices.long().unbind(1)] = features
    return volume
