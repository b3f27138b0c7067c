"""The public convolution layers: their arguments, and what help() says about each."""

from __future__ import annotations

from typing import Any, Hashable

from .conv import SparseConvolution
from .docstrings import layer_docstring
from .module import Size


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
        algo: object = None,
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
        algo: object = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        hints: dict[str, Any] = {"algo": algo, "fp32_accum": fp32_accum, "name": name}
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
