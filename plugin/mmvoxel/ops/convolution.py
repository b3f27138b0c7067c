"""Sparse convolution over a neighbour table.

The convolution, its input gradient and its weight gradient are the three faces of one product, so
each one's gradients are the other two. All of them only gather, and none needs atomics.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import abi, operator
from .._native.launch import Launcher, address
from .._native.threads import contiguous
from .neighbours import Tables
from .rows import wide_dtype

_TABLES = (
    "Tensor table, Tensor? order, Tensor inverse, Tensor? inverse_order, bool mirrored,"
    " bool inverse_mirrored"
)


class FrozenNorm(NamedTuple):
    """A batch norm in eval mode. The four tensors are contiguous and of one dtype."""

    mean: Tensor
    variance: Tensor
    gamma: Tensor
    beta: Tensor
    eps: float


_NO_NORM = (None, None, None, None, 0.0)


def allows_tf32() -> bool:
    """torch's setting for matrix products. From 2.9, the old name may refuse to be read."""
    matmul = torch.backends.cuda.matmul
    precision = getattr(matmul, "fp32_precision", None)
    return matmul.allow_tf32 if precision is None else precision == "tf32"


def compute_dtype(features: Tensor, weights: Tensor) -> torch.dtype:
    """The dtype of a convolution's result. Autocast applies on CUDA only, where it is faster."""
    if not (features.is_cuda and torch.is_autocast_enabled()) or weights.dtype == torch.float64:
        return weights.dtype
    if hasattr(torch, "get_autocast_dtype"):
        return torch.get_autocast_dtype("cuda")
    return getattr(torch, "get_autocast_gpu_dtype", lambda: torch.float16)()


def _describe(
    inputs: Tensor, weights: Tensor, outputs: Tensor, table: Tensor, mirrored: bool
) -> abi.Struct:
    (taps, in_channels, out_channels), strides = weights.shape, weights.stride()
    first_weight = weights.data_ptr()
    if mirrored:
        first_weight += (taps - 1) * strides[0] * weights.element_size()
        strides = (-strides[0], *strides[1:])
    dtype = inputs.dtype
    return abi.ConvolutionArgs(
        inputs.data_ptr(),
        table.data_ptr(),
        0,
        first_weight,
        outputs.data_ptr(),
        inputs.shape[0],
        table.shape[0],
        taps,
        in_channels,
        out_channels,
        abi.DTYPES[dtype],
        abi.DTYPES[weights.dtype],
        strides,
        dtype == torch.float32 and inputs.is_cuda and allows_tf32(),
    )


def _convolve(features: Tensor, weights: Tensor, *rest: Any) -> Tensor:
    table, order, _, _, mirrored, _, bias, *norm, eps, residual, relu = rest
    launcher, features = Launcher(features.device), contiguous(features)
    outputs = launcher.empty(table.shape[0], weights.shape[2], dtype=features.dtype)
    args = _describe(features, weights, outputs, table, mirrored)
    args.order, args.relu = address(order), relu
    if bias is not None:
        bias = contiguous(bias)
        args.bias = bias.data_ptr()
    if residual is not None:
        residual = contiguous(residual)
        args.residual = residual.data_ptr()
    if norm[0] is not None:
        args.mean, args.variance, args.gamma, args.beta = map(Tensor.data_ptr, norm)
        args.norm_dtype, args.epsilon = abi.DTYPES[norm[0].dtype], eps
    launcher.run("mmv_convolve", args)
    return outputs


def _weight_gradient(features: Tensor, gradient: Tensor, like: Tensor, *tables: Any) -> Tensor:
    features, gradient, layout = contiguous(features), contiguous(gradient), Tables(*tables)
    total = torch.empty_like(like)  # with its strides, which spares autograd a copy
    args = _describe(features, total, gradient, layout.table, layout.table_is_mirrored)
    Launcher(features.device).run("mmv_weight_gradient", args)
    return total


def _product(features: Tensor, weights: Tensor, tables: Tables) -> Tensor:
    return _convolve_op(features, weights, *tables, None, *_NO_NORM, None, False)


def _remember_convolution(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.mirrors, ctx.eps, relu = inputs[6:8], inputs[13], inputs[15]
    ctx.save_for_backward(*inputs[:6], *inputs[8:12], output if relu else None)


def _convolution_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    features, weights, *four, bias, mean, variance, gamma, after_relu = ctx.saved_tensors
    tables, needs = Tables(*four, *ctx.mirrors), ctx.needs_input_grad
    for_features = for_weights = for_bias = for_gamma = for_beta = None
    if after_relu is not None:
        gradient = gradient.masked_fill(after_relu <= 0, 0)
    if needs[1] or needs[11]:
        for_weights = _weight_gradient_op(features, gradient, weights.detach(), *tables)
    if needs[8] or needs[11] or needs[12]:
        for_bias = for_beta = gradient.sum(0, dtype=wide_dtype(gradient.dtype))
    if mean is not None:
        inverse_deviation = (variance + ctx.eps).rsqrt()
        if needs[11]:
            # Summed over rows, gradient * product is the weights times their own gradient.
            moment = (weights.to(for_bias.dtype) * for_weights).sum((0, 1))
            centre = -mean if bias is None else bias - mean
            for_gamma = (moment + centre * for_bias) * inverse_deviation
        scale = gamma * inverse_deviation
        weights, for_weights, for_bias = (
            None if each is None else each * scale for each in (weights, for_weights, for_bias)
        )
    if needs[0]:
        for_features = _product(gradient, weights.transpose(1, 2), tables.inverted())
    found = {
        0: for_features,
        1: for_weights,
        8: for_bias,
        11: for_gamma,
        12: for_beta,
        14: gradient,
    }
    return tuple(found.get(at) if needed else None for at, needed in enumerate(needs))


def _remember_weight_gradient(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.mirrors = inputs[7:]
    ctx.save_for_backward(*inputs[:2], *inputs[3:7])


def _weight_gradient_backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
    features, gradient, *four = ctx.saved_tensors
    tables = Tables(*four, *ctx.mirrors)
    for_features = _product(gradient, weights.transpose(1, 2), tables.inverted())
    return (for_features, _product(features, weights, tables), *[None] * 7)


_convolve_op = operator.define(
    f"convolve(Tensor features, Tensor weights, {_TABLES}, Tensor? bias, Tensor? mean,"
    " Tensor? variance, Tensor? gamma, Tensor? beta, float eps, Tensor? residual, bool relu)"
    " -> Tensor",
    _convolve,
    lambda features, weights, table, *rest: features.new_empty(table.shape[0], weights.shape[2]),
    _remember_convolution,
    _convolution_backward,
)
_weight_gradient_op = operator.define(
    f"weight_gradient(Tensor features, Tensor gradient, Tensor like, {_TABLES}) -> Tensor",
    _weight_gradient,
    lambda features, gradient, like, *tables: torch.empty_like(like),
    _remember_weight_gradient,
    _weight_gradient_backward,
)


def convolve(
    features: Tensor,
    weights: Tensor,
    tables: Tables,
    bias: Tensor | None = None,
    norm: FrozenNorm | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """relu(norm(sum over taps t of features[table[:, t]] @ weights[t] + bias) + residual).

    Args:
        features: (inputs, C), in the dtype to compute in.
        weights: (taps, C, D), of any float dtype and strides.
        bias: (D,), in the weights' dtype.
        residual: (outputs, D), in the features' dtype.
    """
    return _convolve_op(features, weights, *tables, bias, *(norm or _NO_NORM), residual, relu)
