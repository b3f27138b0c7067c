"""Sparse convolution over a neighbour table.

The output, the input gradient and the weight gradient are three contractions of the same trilinear
form, so the gradients of each are the other two. All three only gather, so none needs atomics.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import abi, operator
from .._native.launch import Launcher, address
from .._native.threads import contiguous
from .neighbours import Tables
from .onnx_forms import products as in_onnx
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
    """Reads torch's TF32 setting for matmul. From torch 2.9, reading the old name may raise."""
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


def _describe(weights: Tensor, mirrored: bool = False) -> abi.Struct:
    args, strides = abi.ConvolutionArgs(), weights.stride()
    args.taps, args.in_channels, args.out_channels = weights.shape
    args.weights, args.weight_dtype = weights.data_ptr(), abi.DTYPES[weights.dtype]
    if mirrored:
        args.weights += (args.taps - 1) * strides[0] * weights.element_size()
        strides = (-strides[0], *strides[1:])
    args.weight_strides = strides
    return args


def _add_rows(args: abi.Struct, inputs: Tensor, table: Tensor, outputs: Tensor) -> None:
    args.inputs, args.table, args.outputs = inputs.data_ptr(), table.data_ptr(), outputs.data_ptr()
    args.input_rows, args.rows = inputs.shape[0], table.shape[0]
    dtype = inputs.dtype
    args.dtype = abi.DTYPES[dtype]
    args.allow_tf32 = dtype is torch.float32 and inputs.is_cuda and allows_tf32()


class PreparedConvolution:
    """A `convolve` call without gradients, with its arguments packed once for reuse.

    It holds the addresses of its tensors, so it sees later changes to their values.
    """

    def __init__(
        self,
        weights: Tensor,
        bias: Tensor | None,
        norm: FrozenNorm | None,
        relu: bool,
        mirrored: bool = False,
    ) -> None:
        self.weights, self._args = weights, _describe(weights, mirrored)
        self._bias, self._norm = None if bias is None else contiguous(bias), norm  # kept alive
        args = self._args
        args.bias, args.relu = address(self._bias), relu
        if norm is not None:
            args.mean, args.variance, args.gamma, args.beta = map(Tensor.data_ptr, norm[:4])
            args.norm_dtype, args.epsilon = abi.DTYPES[norm.mean.dtype], norm.eps

    def __call__(
        self, launcher: Launcher, features: Tensor, tables: Tables, residual: Tensor | None
    ) -> Tensor:
        """`features` and `residual` are contiguous."""
        args = abi.ConvolutionArgs.from_buffer_copy(self._args)
        outputs = launcher.empty(tables.table.shape[0], args.out_channels, dtype=features.dtype)
        _add_rows(args, features, tables.table, outputs)
        args.order, args.residual = address(tables.order), address(residual)
        launcher.run("mmv_convolve", args)
        return outputs


def _convolve(features: Tensor, weights: Tensor, *rest: Any) -> Tensor:
    tables, (bias, *norm, residual, relu) = Tables(*rest[:6]), rest[6:]
    frozen = None if norm[0] is None else FrozenNorm(*norm)
    call = PreparedConvolution(weights, bias, frozen, relu, tables.table_is_mirrored)
    residual = None if residual is None else contiguous(residual)
    return call(Launcher(features.device), contiguous(features), tables, residual)


def _weight_gradient(features: Tensor, gradient: Tensor, like: Tensor, *rest: Any) -> Tensor:
    features, gradient, tables = contiguous(features), contiguous(gradient), Tables(*rest)
    total = torch.empty_like(like)  # same strides as the weight, so autograd need not copy it
    args = _describe(total, tables.table_is_mirrored)
    _add_rows(args, features, tables.table, gradient)
    Launcher(features.device).run("mmv_weight_gradient", args)
    return total


def _product(features: Tensor, weights: Tensor, tables: Tables) -> Tensor:
    return _convolve_op(features, weights, *tables, None, *_NO_NORM, None, False)


def _setup_convolution_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.mirrors, ctx.eps, relu = inputs[6:8], inputs[13], inputs[15]
    ctx.save_for_backward(*inputs[:6], *inputs[8:12], output if relu else None)


def _convolution_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    features, weights, *four, bias, mean, variance, gamma, after_relu = ctx.saved_tensors
    tables, needs = Tables(*four, *ctx.mirrors), ctx.needs_input_grad
    for_bias: Any = None
    for_features = for_weights = for_gamma = for_beta = None
    # features is (inputs, C), weights (taps, C, D) and gradient (outputs, D).
    if after_relu is not None:
        gradient = gradient.masked_fill(after_relu <= 0, 0)
    if needs[1] or needs[11]:
        for_weights = weight_gradient(features, gradient, weights, tables)
    if needs[8] or needs[11] or needs[12]:
        for_bias = for_beta = gradient.sum(0, dtype=wide_dtype(gradient.dtype))  # (D,)
    if mean is not None:
        inverse_deviation = (variance + ctx.eps).rsqrt()
        if needs[11]:
            # The sum over rows of gradient * convolution output equals the sum over taps and input
            # channels of weights * their gradient, so that output need not be saved.
            moment = (weights.to(for_bias.dtype) * for_weights).sum((0, 1))  # (D,)
            centre = -mean if bias is None else bias - mean
            for_gamma = (moment + centre * for_bias) * inverse_deviation
        scale = gamma * inverse_deviation  # (D,)
        weights, for_weights, for_bias = (
            None if each is None else each * scale for each in (weights, for_weights, for_bias)
        )
    if needs[0]:
        for_features = _product(gradient, weights.transpose(1, 2), tables.inverted())
    found = {  # by position in the op's schema
        0: for_features,
        1: for_weights,
        8: for_bias,
        11: for_gamma,
        12: for_beta,
        14: gradient,
    }
    return tuple(found.get(at) if needed else None for at, needed in enumerate(needs))


def _setup_weight_gradient_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.mirrors = inputs[7:]
    ctx.save_for_backward(*inputs[:2], *inputs[3:7])


def _weight_gradient_backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
    features, gradient, *four = ctx.saved_tensors
    tables = Tables(*four, *ctx.mirrors)
    for_features = _product(gradient, weights.transpose(1, 2), tables.inverted())
    return (for_features, _product(features, weights, tables), *[None] * 7)


def _count_flops(weights: Tensor, table: Tensor) -> int:
    """A multiply and an add for each weight of each tap that finds an input."""
    return 2 * int((table >= 0).sum()) * weights.shape[1] * weights.shape[2]


_convolve_op = operator.define(
    f"convolve(Tensor features, Tensor weights, {_TABLES}, Tensor? bias, Tensor? mean,"
    " Tensor? variance, Tensor? gamma, Tensor? beta, float eps, Tensor? residual, bool relu)"
    " -> Tensor",
    _convolve,
    lambda features, weights, table, *rest: features.new_empty(table.shape[0], weights.shape[2]),
    _setup_convolution_context,
    _convolution_backward,
    in_onnx.convolve,
    lambda features, weights, table, *rest: _count_flops(weights, table),
)
_weight_gradient_op = operator.define(
    f"weight_gradient(Tensor features, Tensor gradient, Tensor like, {_TABLES}) -> Tensor",
    _weight_gradient,
    lambda features, gradient, like, *tables: torch.empty_like(like),
    _setup_weight_gradient_context,
    _weight_gradient_backward,
    flops=lambda features, gradient, like, table, *rest: _count_flops(like, table),
)


def weight_gradient(features: Tensor, gradient: Tensor, weights: Tensor, tables: Tables) -> Tensor:
    """(taps, C, D), like `weights`, from (inputs, C) features and the (outputs, D) gradient."""
    return _weight_gradient_op(features, gradient, weights.detach(), *tables)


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
