"""spconv's tensor and its neighbour tables, with the attributes that projects reach into."""

from __future__ import annotations

import math
from typing import Any, Callable

import torch
from torch import Tensor

from .... import sparse
from ....errors import MissingOpError
from ....ops.neighbours import SUBMANIFOLD, LayerMap


class Unsupported:
    """An attribute that takes only the values with which spconv would do nothing.

    Projects copy such attributes from one object to another, so they cannot just be absent.
    """

    def __init__(self, is_off: Callable[[Any], bool], remedy: str) -> None:
        self._is_off, self._remedy = is_off, remedy

    def __set_name__(self, owner: type, name: str) -> None:
        # Not kept in `vars(instance)`, which an older torch.compile cannot read.
        self._name, self._kept_as = name, f"_given_{name}"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else getattr(instance, self._kept_as, None)

    def __set__(self, instance: object, value: object) -> None:
        if not self._is_off(value):
            raise MissingOpError(
                f"{self._name} is {value!r}, but mmvoxel's spconv cannot honour that; "
                f"{self._remedy}"
            )
        setattr(instance, self._kept_as, value)


def _is_none(value: object) -> bool:
    return value is None


class SparseConvTensor(sparse.SparseConvTensor):
    benchmark = Unsupported(lambda value: not value, "use torch.profiler")  # type: ignore[assignment]
    benchmark_record = Unsupported(lambda value: not value, "use torch.profiler")
    _timer = Unsupported(_is_none, "use torch.profiler")
    thrust_allocator = Unsupported(_is_none, "leave it None, since torch allocates the memory")
    int8_scale = Unsupported(_is_none, "use a model that is not quantized")
    is_quantized = False

    @property
    def _features(self) -> Tensor:
        """TRELLIS assigns it, as spconv 2 refuses `features`. Only layers need it to be (N, C)."""
        return self.features

    @_features.setter
    def _features(self, features: Tensor) -> None:
        self.features = features

    @property
    def sparity(self) -> float:
        """The share of the cells that are occupied, under spconv 1's spelling."""
        return len(self.indices) / (self.batch_size * math.prod(self.spatial_shape))


class IndiceData(LayerMap):
    """An entry of `indice_dict`, with the tables of each of spconv's algorithms, made on request.

    Of the rows that share a cell, `pair_fwd` has the first, and the others have them all.
    """

    __slots__ = ()  # so that assigning a table raises, as the layers would not read it

    is_subm = property(lambda self: self.window.kind == SUBMANIFOLD)
    ksize = property(lambda self: list(self.window.kernel_size))
    stride = property(lambda self: list(self.window.stride))
    padding = property(lambda self: list(self.window.padding))
    dilation = property(lambda self: list(self.window.dilation))

    @property
    def pair_fwd(self) -> Tensor:
        """(taps, outputs): the input row, or -1."""
        return self.kernel_map.table.t().clone(memory_format=torch.contiguous_format)

    @property
    def pair_bwd(self) -> Tensor:
        """(taps, inputs): the output row, or -1."""
        found = self.kernel_map
        table = found.inverse.flip(1) if found.inverse_mirrored else found.inverse
        if found.first_inputs is not None:
            table = table[found.first_inputs.long()]
        return table.t().clone(memory_format=torch.contiguous_format)

    @property
    def indice_pair_num(self) -> Tensor:
        """(taps,): the number of pairs."""
        return (self.pair_bwd >= 0).sum(1, dtype=torch.int32)

    @property
    def indice_pairs(self) -> Tensor:
        """(2, taps, inputs): each tap's input rows and their output rows, and then -1."""
        outputs = self.pair_bwd
        count = outputs.shape[1]
        rows = torch.arange(count, dtype=torch.int32, device=outputs.device)
        order = (rows + count * (outputs < 0)).argsort(1)
        outputs = outputs.gather(1, order)
        return torch.stack([order.int().masked_fill(outputs < 0, -1), outputs])
