"""Sparse convolution layers."""

from __future__ import annotations

import math
from typing import Any, Hashable

import torch
from torch import Tensor, nn

from ..checks import as_cap, check_shape, check_size, has_shape
from ..ops.convolution import FrozenNorm, compute_dtype, convolve
from ..ops.neighbours import SUBMANIFOLD, Neighbours, Tables
from ..ops.rows import gather_rows
from .docstrings import layer_docstring
from .module import Size, WindowLayer
from .tensor import SparseConvTensor, add_repeated_rows

MAX_CHANNELS = 2**16


class SparseConvolution(WindowLayer):
    """The base of the sparse convolutions: cross-correlation, as in torch, over the occupied cells.

    Subclasses set `ndim`, and at most one of `subm`, `transposed` and `inverse`. Their docstrings
    describe the arguments.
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
        """Draws the weight and bias uniformly from within 1 / sqrt(taps * in_channels) of 0."""
        bound = 1 / math.sqrt(math.prod(self.kernel_size) * self.in_channels)
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def _weight_shape(self) -> tuple[int, ...]:
        return (self.out_channels, *self.kernel_size, self.in_channels)

    def _weight_by_tap(self, weight: Tensor) -> Tensor:
        """Returns the weight as (taps, in_channels, out_channels)."""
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
        """Convolves a sparse tensor.

        Args:
            input: a `SparseConvTensor` with (N, in_channels) features.
            add_input: a `SparseConvTensor` to add to the output. It must have the output's indices.

        Returns:
            A `SparseConvTensor` with (M, out_channels) features. Their dtype is the weight's, or
            autocast's on CUDA.
        """
        output = self.forward_fused(input)
        return output if add_input is None else output + add_input

    def forward_fused(
        self,
        x: SparseConvTensor,
        norm: FrozenNorm | None = None,
        residual: Tensor | None = None,
        relu: bool = False,
    ) -> SparseConvTensor:
        """Computes relu(norm(self(x)) + residual), in one kernel where possible. It calls no hooks.

        Args:
            x: a `SparseConvTensor` with (N, in_channels) features.
            norm: the statistics and parameters of a batch norm in eval mode, or None.
            residual: (M, out_channels) features to add after the norm, or None.
            relu: whether to apply a ReLU last.

        Returns:
            A `SparseConvTensor` with (M, out_channels) features.
        """
        self._check_input(x)
        features, (weight, bias) = x.features, self._checked_parameters(x.features)
        dtype = compute_dtype(features, weight)
        if features.dtype != dtype:
            features = features.to(dtype)
        tables, output, first_rows = self._tables_for(x)
        if first_rows is not None and not self.inverse:
            features = add_repeated_rows(features, first_rows)
        # These layers keep repeated cells as separate output rows, and each gets a copy of the
        # result in its cell's first row.
        spreads = first_rows is not None and (self.subm or self.inverse)
        shape = (tables.table.shape[0], self.out_channels)
        fits = residual is None or (
            (residual.dtype, residual.device) == (dtype, features.device)
            and has_shape(residual, shape)
        )
        weights = self._weight_by_tap(weight)  # (taps, in, out)
        if fits and not spreads:
            output.features = convolve(features, weights, tables, bias, norm, residual, relu)
            return output
        features = convolve(features, weights, tables, bias, norm)  # (M, out)
        if spreads:
            features = gather_rows(features, first_rows[:, None], None, None)  # type: ignore[index]
        features = features if residual is None else features + residual
        output.features = features.relu() if relu else features
        return output

    def _checked_parameters(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """Checked on every call, because users can assign to them and the kernel trusts them."""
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
        """Returns the tables, the output without its new features, and `Neighbours.first_rows`."""
        if self.conv1x1 and not (self.inverse and self.indice_key in x.indice_dict):
            rows = torch.arange(x.indices.shape[0], dtype=torch.int32, device=x.indices.device)
            own_rows = rows[:, None]  # (N, 1): each output reads only its own row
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
        if found.is_outdated(if_unknown=False):
            raise ValueError(
                f"the indices under indice_key {key!r} were edited in place after its layer ran, "
                "so that layer cannot be undone; edit a clone of them"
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
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation
        super().__init__(*sizes, groups, bias, indice_key, algo, fp32_accum, name=name)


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


_regular_docstring = layer_docstring(
    """
    There is an output at every cell whose window covers an input, and the output rows are sorted
    by sample and cell. For a cell o, summing over the kernel's taps t, with empty cells as 0:

        out[o] = bias + sum(weight[:, t] @ input[o * stride - padding + t * dilation])

    An axis of size n becomes (n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1.

    >>> y = sparse.SparseConv{n}d(4, 16, kernel_size=2, stride=2)(x)
    >>> tuple(y.features.shape), y.indices[:, -1].tolist(), y.spatial_shape[-1]
    ((2, 16), [0, 2], 4)
    """
)
_submanifold_docstring = layer_docstring(
    """
    The output has the input's rows, in the same order (M = N), and the same spatial shape. For a
    cell o, summing over the kernel's taps t, with empty cells as 0:

        out[o] = bias + sum(weight[:, t] @ input[o + (t - kernel_size // 2) * dilation])

    >>> conv = sparse.SubMConv{n}d(4, 1, kernel_size=3, bias=False)
    >>> _ = torch.nn.init.ones_(conv.weight)
    >>> conv(x).features.tolist()  # the first two cells are neighbours
    [[8.0], [8.0], [4.0]]
    """,
    stride="ignored, as in spconv. The layer acts as if it were 1.",
    padding="ignored, as in spconv. The kernel is centred on each cell.",
    indice_key="stores the neighbour table under this name. Later submanifold layers with the same "
    "key, rows, kernel size and dilation reuse it.",
)
_transposed_docstring = layer_docstring(
    """
    There is an output at every cell that an input writes to, and the output rows are sorted by
    sample and cell. Outputs start from the bias. For each input cell i and each kernel tap t:

        out[i * stride - padding + t * dilation] += weight[:, t] @ input[i]

    As in spconv, an axis of size n becomes (n - 1) * stride - 2 * padding + kernel_size, whatever
    the dilation.

    >>> y = sparse.SparseConvTranspose{n}d(4, 16, kernel_size=2, stride=2)(x)
    >>> y.indices[:6, -1].tolist(), y.spatial_shape[-1]
    ([0, 1, 2, 3, 10, 11], 16)
    """,
    padding="cells removed from both sides of the output: an int, or one per axis.",
)
_inverse_docstring = layer_docstring(
    """
    It is a transposed convolution whose output has the input rows and spatial shape of an earlier
    convolution or pool, with the rows in their original order. It restores the cells, not the
    features. Outputs start from the bias. Wherever tap t of the earlier layer read cell i for its
    output cell o:

        out[i] += weight[:, t] @ input[o]

    Unlike the other convolutions (see below), it changes the rows even with a kernel of size 1, if
    the input has a table under `indice_key`.

    >>> down = sparse.SparseConv{n}d(4, 16, kernel_size=2, stride=2, indice_key="down")
    >>> y = sparse.SparseInverseConv{n}d(16, 4, kernel_size=2, indice_key="down")(down(x))
    >>> y.indices[:, -1].tolist(), y.spatial_shape[-1]
    ([0, 1, 5], 8)
    """,
    kernel_size="must equal the earlier layer's kernel size.",
    indice_key="the earlier layer's key. The input must have that layer's output cells.",
)


@_regular_docstring
class SparseConv3d(SparseConvolution):
    """A sparse 3D convolution."""

    ndim = 3


@_submanifold_docstring
class SubMConv3d(_Submanifold):
    """A submanifold 3D convolution, which computes outputs only at the input's cells."""

    ndim = 3


@_transposed_docstring
class SparseConvTranspose3d(SparseConvolution):
    """A sparse transposed 3D convolution."""

    ndim, transposed = 3, True


@_inverse_docstring
class SparseInverseConv3d(_Inverse):
    """A sparse 3D convolution back onto the cells that an earlier layer read."""

    ndim = 3


@_regular_docstring
class SparseConv2d(SparseConvolution):
    """A sparse 2D convolution."""

    ndim = 2


@_submanifold_docstring
class SubMConv2d(_Submanifold):
    """A submanifold 2D convolution, which computes outputs only at the input's cells."""

    ndim = 2


@_transposed_docstring
class SparseConvTranspose2d(SparseConvolution):
    """A sparse transposed 2D convolution."""

    ndim, transposed = 2, True


@_inverse_docstring
class SparseInverseConv2d(_Inverse):
    """A sparse 2D convolution back onto the cells that an earlier layer read."""

    ndim = 2
