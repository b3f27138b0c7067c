"""What the sparse layers share: their geometry, and finding their tables by `indice_key`."""

from __future__ import annotations

import functools
import math
from typing import Any, Dict, Hashable, Sequence, Union

import torch
from torch import Tensor, nn

from .._native.tracing import constant_when_compiled, is_same_size
from ..checks import as_extents
from ..ops import neighbours
from ..ops.kernel_map import KernelMap
from ..ops.neighbours import LayerMap, Window
from .tensor import SparseConvTensor, same_indices

Size = Union[int, Sequence[int]]
LayerMaps = Dict[Hashable, LayerMap]  # by `indice_key`
MAX_TAPS = 4096
_MAX_VOXELS = "max_num_voxels_during_training"  # spconv's name for the buffer


@functools.lru_cache(maxsize=1024)
def make_window(subm: bool, transposed: bool, axes: int, *sizes: tuple[int, ...]) -> Window:
    """Checks the sizes, since the kernels trust them."""
    kernel_size, stride, padding, dilation = (
        tuple(as_extents(name, each, axes, int(name != "padding")))
        for name, each in zip(Window._fields[1:], sizes)
    )
    if math.prod(kernel_size) > MAX_TAPS:
        raise ValueError(
            f"kernel_size {list(kernel_size)} has more than the limit of {MAX_TAPS:,} taps"
        )
    if max(k * d for k, d in zip(kernel_size, dilation)) > neighbours.MAX_EXTENT:
        raise ValueError(f"dilation {list(dilation)} spans more than the limit of 2^30 cells")
    if subm:
        return neighbours.submanifold_window(kernel_size, dilation)
    kind = neighbours.TRANSPOSED if transposed else neighbours.REGULAR
    return Window(kind, kernel_size, stride, padding, dilation)


@constant_when_compiled
def _window_fields(*settings: Any) -> tuple[Any, ...]:
    return tuple(make_window(*settings))


class TakesSparse:
    """Marks a module to which `SparseSequential` passes the whole sparse tensor."""


class SparseModule(nn.Module, TakesSparse):
    """The base class for modules that take a whole `SparseConvTensor`.

    `SparseSequential` passes the sparse tensor to these, and only its features to other modules.

    Args:
        name: a label, kept as the attribute `name`.

    Example:
        >>> from mmvoxel import sparse
        >>> x = sparse.SparseConvTensor(torch.ones(1, 1), torch.tensor([[0, 1, 0]]), [2, 2], 1)
        >>> class Double(sparse.SparseModule):
        ...     def forward(self, x):
        ...         return x.replace_feature(2 * x.features)
        >>> sparse.SparseSequential(Double())(x).features.tolist()
        [[2.0]]
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


class WindowLayer(SparseModule):
    """A layer whose outputs read the inputs under a window."""

    ndim: int
    subm = transposed = inverse = is_pool = False

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        indice_key: Hashable = None,
        algo: object = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        if stride is None and self.is_pool:
            stride = kernel_size
        self.kernel_size = as_extents("kernel_size", kernel_size, self.ndim, 1)
        self.stride = as_extents("stride", stride, self.ndim, 1)
        self.padding = as_extents("padding", padding, self.ndim, 0)
        self.dilation = as_extents("dilation", dilation, self.ndim, 1)
        _ = self.window  # building it checks the limits
        if not isinstance(indice_key, Hashable):
            raise TypeError(f"indice_key is {indice_key!r}, but it must be a string or None")
        self.indice_key, self.algo = indice_key, algo
        self.record_voxel_count = record_voxel_count
        if record_voxel_count:
            self.register_buffer(_MAX_VOXELS, torch.zeros(1, dtype=torch.int32))

    @property
    def window(self) -> Window:
        """The layer's geometry, read from the current `kernel_size`, `stride` and so on."""
        sizes = (self.kernel_size, self.stride, self.padding, self.dilation)
        return Window(*_window_fields(self.subm, self.transposed, self.ndim, *map(tuple, sizes)))

    def get_max_num_voxels(self) -> Tensor | None:
        """The largest output row count so far, as (1,) int32. None without `record_voxel_count`."""
        return self._buffers.get(_MAX_VOXELS)

    def _check_input(self, x: SparseConvTensor) -> None:
        if not isinstance(x, SparseConvTensor):
            raise TypeError(
                f"{type(self).__name__} was given a {type(x).__module__}.{type(x).__name__}, but "
                "it takes a mmvoxel.sparse.SparseConvTensor"
            )
        x.validate()
        if len(x.spatial_shape) != self.ndim:
            raise ValueError(
                f"{type(self).__name__} takes {self.ndim} axes, but the input has spatial_shape "
                f"{x.spatial_shape}"
            )

    def _with_key(self, maps: LayerMaps, found: LayerMap) -> LayerMaps:
        """A copy, so that only later layers see the key."""
        return {**maps, self.indice_key: found}

    def _can_reuse(self, stored: Window, own: Window) -> bool:
        return stored == own

    def _map_for(self, x: SparseConvTensor) -> tuple[KernelMap, SparseConvTensor]:
        """Returns the kernel map, and an output that still has the input's features."""
        key, window, output = self.indice_key, self.window, x.shadow_copy()
        found = x.indice_dict.get(key)
        if found is None or (found.window == window and found.is_outdated(if_unknown=True)):
            found = output._reused_map(window) if self.subm else x._layer_map(window)
            output.indices = found.indices  # a copy, if they were made in inference mode
            if key is not None:
                output.indice_dict = self._with_key(x.indice_dict, found)
        elif not self._can_reuse(found.window, window):
            raise ValueError(
                f"indice_key {key!r} belongs to {found.window}, but this is {window}; give this "
                "layer a key of its own"
            )
        else:
            self._check_rows(
                x, found.indices, found.spatial_shape, found.kernel_map.inverse, "read"
            )
        if not self.subm:
            output.indices, output.spatial_shape = found.out_indices, found.out_spatial_shape
            output._distinct_indices, output._last_map = found.out_indices, None
        if self.record_voxel_count:
            self._buffers[_MAX_VOXELS].clamp_(min=output.indices.shape[0])  # type: ignore[union-attr]
        return found.kernel_map, output

    def _check_rows(
        self, x: SparseConvTensor, indices: Tensor, shape: list[int], table: Tensor, verb: str
    ) -> None:
        rows = table.shape[0]  # not len(indices), which may have been resized in place
        fits = shape == x.spatial_shape and is_same_size(rows, x.indices.shape[0])
        if not (fits and same_indices(indices, x.indices)):
            raise ValueError(
                f"the layer that made indice_key {self.indice_key!r} {verb} {rows} rows in "
                f"spatial_shape {shape}, but this input has other indices: {len(x.indices)} rows "
                f"in {x.spatial_shape}. Each set of cells needs a key of its own."
            )

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "indice_key")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
