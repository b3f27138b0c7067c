"""The docstring text that the sparse layers share, so that help() on each one is complete."""

from __future__ import annotations

import inspect
import textwrap
from typing import Callable, TypeVar

Layer = TypeVar("Layer", bound=type)

_IGNORED = "accepted for compatibility with spconv, and ignored."
_ARGUMENTS = {
    "in_channels": "features per input row.",
    "out_channels": "features per output row.",
    "kernel_size": "the window's size: an int, or one per axis.",
    "stride": "the window's step: an int, or one per axis.",
    "padding": "empty cells added on both sides of the input: an int, or one per axis.",
    "dilation": "the spacing of the kernel's taps: an int, or one per axis.",
    "groups": "must be 1.",
    "bias": "whether to add a learned (out_channels,) vector to each output row.",
    "indice_key": "stores the neighbour table under this name, so that a later inverse "
    "convolution can restore this layer's input cells.",
    "algo": _IGNORED,
    "fp32_accum": f"{_IGNORED} Sums always use at least float32.",
    "record_voxel_count": "whether to track the largest number of output rows so far, for "
    "`get_max_num_voxels()`.",
    "large_kernel_fast_algo": _IGNORED,
    "name": "a label, kept as the attribute `name`.",
}
_CONVOLUTION_SHAPES = """Shape:
    - Input: a `SparseConvTensor` with features (N, in_channels) and indices (N, {columns}).
    - Output: a `SparseConvTensor` with features (M, out_channels) and indices (M, {columns}).
    - Weight: `(out_channels, *kernel_size, in_channels)`, as in spconv 2. Checkpoints in mmcv's
      `(*kernel_size, in_channels, out_channels)` layout also load.

As in spconv, a kernel of size 1 with stride 1 and no padding is a linear layer on each row: it
keeps the input's rows in order, stores no neighbour table, and reads the weight's memory as
(in_channels, out_channels)."""
_POOL_SHAPES = """Shape:
    - Input: a `SparseConvTensor` with features (N, C) and indices (N, {columns}).
    - Output: a `SparseConvTensor` with features (M, C) and indices (M, {columns})."""
_EXAMPLE = """Example:
>>> from mmvoxel import sparse
>>> indices = torch.tensor({indices})  # sample, then cell
>>> x = sparse.SparseConvTensor(torch.ones(3, 4), indices, [8] * {n}, batch_size=1)
>>>"""


def layer_docstring(description: str, **own_arguments: str) -> Callable[[Layer], Layer]:
    """Returns a class decorator that adds the shared text to a docstring of one line.

    Args:
        description: what the 2d and 3d forms of the layer compute, and then an example on `x`.
        own_arguments: text for the arguments that act differently in this layer.
    """
    texts = {**_ARGUMENTS, **own_arguments}

    def insert(cls: Layer) -> Layer:
        if cls.__doc__ is None:  # python -OO
            return cls
        what, _, example = inspect.cleandoc(description).partition("\n\n>>>")
        names, n = inspect.signature(cls).parameters, vars(cls)["ndim"]
        arguments = "\n".join(["Args:", *(_entry(name, texts[name]) for name in names)])
        shapes = _CONVOLUTION_SHAPES if "in_channels" in names else _POOL_SHAPES
        example = (_EXAMPLE + example).replace("\n", "\n    ")
        text = "\n\n".join([cls.__doc__, what, arguments, shapes, example])
        cls.__doc__ = text.format(n=n, columns=n + 1, indices=[[0] * n + [x] for x in (0, 1, 5)])
        return cls

    return insert


def _entry(name: str, text: str) -> str:
    return textwrap.fill(f"{name}: {text}", 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
