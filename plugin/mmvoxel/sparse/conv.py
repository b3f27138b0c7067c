"""Sparse convolution layers."""

from __future__ import annotations

import math
from typing import Any, Hashable

import torch
from torch import Tensor, nn

from ..checks import as_cap, check_shape, check_size
from ..ops.convolution import FrozenNorm, compute_dtype, convolve
from ..ops.neighbours import SUBMANIFOLD, Neighbours, Tables
from ..ops.rows import gather_rows
from .module import Size, WindowLayer
from .tensor import SparseConvTensor, add_repeated_rows

MAX_CHANNELS = 2**16


class SparseConvolution(WindowLayer):
    """Cross-correlation, as in torch's convolutions, on the cells that have a row.

    Args:
        in_channels, out_channels: any number of each.
        kernel_size, stride, padding, dilation: a number, or one an axis.
        groups: must be 1.
        bias: whether to add a learned vector to each output row.
        indice_key: keeps the neighbour table under this name, for later layers.
        algo, fp32_accum, large_kernel_fast_algo: hints to spconv's kernels. Here there is one
            algorithm, and it always sums in at least float32.
        record_voxel_count: keeps the most output rows so far, for `get_max_num_voxels`.

    `weight` is (out_channels, *kernel_size, in_channels), as in spconv 2. mmcv's layout loads too.
    """

    bias: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size, stride, padding, dilation, indice_key, algo, record_voxel_count, name
        )
        if groups != 1:
            raise ValueError(f"groups is {groups!r}, but sparse convolution takes only 1")
        self.in_channels = as_cap("in_channels", in_channels, optional=False)
        self.out_channels = as_cap("out_channels", out_channels, optional=False)
        check_size("channels", max(self.in_channels, self.out_channels), MAX_CHANNELS)
        self.groups, self.fp32_accum = groups, fp32_accum
        self.output_padding = [0] * self.ndim
        stays = self.subm or (max(self.stride) == 1 and max(self.padding) == 0)
        self.conv1x1 = stays and max(self.kernel_size) == 1
        self.weight = nn.Parameter(torch.empty(self._weight_shape()))
        self.register_parameter(
            "bias", nn.Parameter(torch.empty(self.out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.kernel_size) * self.in_channels)
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def _weight_shape(self) -> tuple[int, ...]:
        return (self.out_channels, *self.kernel_size, self.in_channels)

    def _weight_by_tap(self, weight: Tensor) -> Tensor:
        """As (taps, in, out)."""
        if self.conv1x1:  # spconv reads this memory as (in, out), whatever the shape says
            return weight.reshape(1, self.in_channels, self.out_channels)
        return weight.reshape(self.out_channels, -1, self.in_channels).permute(1, 2, 0)

    def _convert_saved(self, saved: Tensor, metadata: dict[str, Any]) -> Tensor:
        in_mmcv = (*self.kernel_size, self.in_channels, self.out_channels)
        if saved.shape != in_mmcv or saved.shape == self.weight.shape:
            return saved
        return saved.reshape(self.weight.shape) if self.conv1x1 else saved.movedim(-1, 0)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        key = prefix + "weight"
        if isinstance(state_dict.get(key), Tensor):
            state_dict = {**state_dict, key: self._convert_saved(state_dict[key], local_metadata)}
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        """`add_input`, which has the output's indices, is added to it."""
        output = self.forward_fused(input)
        return output if add_input is None else output + add_input

    def forward_fused(
        self,
        x: SparseConvTensor,
        norm: FrozenNorm | None = None,
        residual: Tensor | None = None,
        relu: bool = False,
    ) -> SparseConvTensor:
        """relu(norm(self(x)) + residual), in one kernel where it can be."""
        self._check_input(x)
        features, (weight, bias) = x.features, self._checked_parameters(x.features)
        dtype = compute_dtype(features, weight)
        if features.dtype != dtype:
            features = features.to(dtype)
        tables, output, first_rows = self._tables_for(x)
        if first_rows is not None and not self.inverse:
            features = add_repeated_rows(features, first_rows)
        # These outputs repeat cells, and each gets the result of its cell's first row.
        spreads = first_rows is not None and (self.subm or self.inverse)
        shape = (tables.table.shape[0], self.out_channels)
        fits = residual is None or (residual.dtype, residual.shape, residual.device) == (
            dtype,
            shape,
            features.device,
        )
        weights = self._weight_by_tap(weight)
        if fits and not spreads:
            output.features = convolve(features, weights, tables, bias, norm, residual, relu)
            return output
        features = convolve(features, weights, tables, bias, norm)
        if spreads:
            features = gather_rows(features, first_rows[:, None], None, None)  # type: ignore[index]
        features = features if residual is None else features + residual
        output.features = features.relu() if relu else features
        return output

    def _checked_parameters(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """The kernel trusts these, and anyone can assign to them."""
        weight, bias = self.weight, self.bias
        if features.shape[1] != self.in_channels:
            raise ValueError(
                f"the input has {features.shape[1]} features a row, but this "
                f"{type(self).__name__} has in_channels={self.in_channels}"
            )
        check_shape("weight", weight, self._weight_shape(), features)
        if bias is None:
            return weight, None
        check_shape("bias", bias, (self.out_channels,), features)
        return weight, bias.to(weight.dtype)

    def _tables_for(self, x: SparseConvTensor) -> tuple[Tables, SparseConvTensor, Tensor | None]:
        if self.conv1x1 and not (self.inverse and self.indice_key in x.indice_dict):
            own_rows = torch.arange(len(x.indices), dtype=torch.int32, device=x.indices.device)[
                :, None
            ]
            return Tables(own_rows, None, own_rows, None), x.shadow_copy(), None
        if not self.inverse:
            found, output = self._find_neighbours(x)
            return found.tables, output, found.first_rows
        found, output = self._find_inverted(x), x.shadow_copy()
        output.indices, output.spatial_shape = found.indices, found.spatial_shape
        return found.tables.inverted(), output, found.first_rows

    def _find_inverted(self, x: SparseConvTensor) -> Neighbours:
        key = self.indice_key
        found = x.indice_dict.get(key)
        if found is None:
            raise ValueError(
                f"no earlier layer made indice_key {key!r}; the input has {list(x.indice_dict)}. "
                "Give that key to the convolution or pool that this layer is to undo."
            )
        if found.window.kind == SUBMANIFOLD or list(found.window.kernel_size) != self.kernel_size:
            raise ValueError(
                f"indice_key {key!r} belongs to {found.window}, but this inverse convolution needs "
                f"one that makes new cells, with kernel_size={self.kernel_size}"
            )
        self._check_rows(x, found.out_indices, found.out_spatial_shape, found.tables.table, "gave")
        return found

    def extra_repr(self) -> str:
        settings = f"{super().extra_repr()}, bias={self.bias is not None}"
        return f"{self.in_channels}, {self.out_channels}, {settings}"


class _Submanifold(SparseConvolution):
    subm = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels,
            out_channels,
            *geometry,
            groups,
            bias,
            indice_key,
            algo,
            fp32_accum,
            name=name,
        )


class _Inverse(SparseConvolution):
    inverse = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        indice_key: Hashable,
        bias: bool = True,
        algo: Any = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        hints = {"algo": algo, "fp32_accum": fp32_accum, "name": name}
        super().__init__(
            in_channels, out_channels, kernel_size, bias=bias, indice_key=indice_key, **hints
        )
        if indice_key is None and not self.conv1x1:
            raise ValueError("indice_key is None, but it must name the layer that this one undoes")


class SparseConv3d(SparseConvolution):
    """A convolution with an output wherever its window covers an input. Output rows are sorted.

    Args:
        in_channels, out_channels, kernel_size, stride, padding, dilation, bias: as in torch.
        indice_key: a name by which a `SparseInverseConv3d` can undo this layer.

    The other arguments, and the weight's (out, k, k, k, in) layout, are spconv 2's.
    """

    ndim = 3


class SubMConv3d(_Submanifold):
    """A submanifold convolution: its output has the input's rows.

    Args:
        in_channels, out_channels, kernel_size, dilation, bias: as in torch.
        stride, padding: not used, as in spconv, whose callers pass any value. The kernel is
            centred; an even one reaches further back than ahead.
        indice_key: layers on the same rows with the same key and kernel share one table.
    """

    ndim = 3


class SparseConvTranspose3d(SparseConvolution):
    """A transposed convolution: input i writes to cell i * stride - padding + tap * dilation.

    The arguments are those of `SparseConv3d`. As in spconv, the output's size is
    (n - 1) * stride - 2 * padding + kernel_size, whatever the dilation.
    """

    ndim, transposed = 3, True


class SparseInverseConv3d(_Inverse):
    """A transposed convolution back onto the input rows of an earlier layer, in their order.

    Args:
        in_channels, out_channels, bias: as in torch.
        kernel_size, indice_key: those of the earlier convolution or pool.
    """

    ndim = 3


class SparseConv2d(SparseConvolution):
    """`SparseConv3d` on two axes."""

    ndim = 2


class SubMConv2d(_Submanifold):
    """`SubMConv3d` on two axes."""

    ndim = 2


class SparseConvTranspose2d(SparseConvolution):
    """`SparseConvTranspose3d` on two axes."""

    ndim, transposed = 2, True


class SparseInverseConv2d(_Inverse):
    """`SparseInverseConv3d` on two axes."""

    ndim = 2
