"""Sparse convolution over a neighbour table.

The output, the input gradient and the weight gradient are three contractions of the same trilinear
form, so the gradients of each are the other two. All three only gather, so none needs atomics.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from .._native.arguments import wide_dtype
from .._native.launch import Call
from .._native.operator import ByName, Named, define
from .kernel_map import KernelMap
from .onnx_forms import products as in_onnx


class FrozenNorm(NamedTuple):
    """A batch norm in eval mode. The four tensors are contiguous and of one dtype."""

    mean: Tensor
    variance: Tensor
    gamma: Tensor
    beta: Tensor
    eps: float


_NO_NORM = FrozenNorm(None, None, None, None, 0.0)  # type: ignore[arg-type]


def allows_tf32() -> bool:
    """Reads torch's TF32 setting for matmul. From torch 2.9, reading the old name may raise."""
    matmul = torch.backends.cuda.matmul
    # Up to torch 2.0, asking `matmul` for a name that it lacks raises AssertionError.
    if hasattr(torch.backends, "fp32_precision"):
        return matmul.fp32_precision == "tf32"
    return matmul.allow_tf32


def compute_dtype(features: Tensor, weights: Tensor) -> torch.dtype:
    """The dtype of a convolution's result. Autocast applies on CUDA only, where it is faster."""
    if not (features.is_cuda and torch.is_autocast_enabled()) or weights.dtype == torch.float64:
        return weights.dtype
    if hasattr(torch, "get_autocast_dtype"):
        return torch.get_autocast_dtype("cuda")
    return getattr(torch, "get_autocast_gpu_dtype", lambda: torch.float16)()


def _may_round(features: Tensor) -> bool:
    return features.dtype is torch.float32 and features.is_cuda and allows_tf32()


def _tables_in(saved: Named) -> KernelMap:
    return KernelMap(*(getattr(saved, name) for name in KernelMap._fields[:6]))


def _save(given: Named, output: Tensor) -> ByName:
    return {**vars(given), "residual": None, "beta": None, "output": output if given.relu else None}


def _backward(saved: Named, gradient: Tensor) -> ByName:
    """The features are (inputs, C), the weights (taps, C, D) and the gradient (outputs, D)."""
    features, weights, tables, needs = saved.features, saved.weights, _tables_in(saved), saved.needs
    wide = wide_dtype(gradient.dtype)
    if saved.relu:
        gradient = gradient.masked_fill(saved.output <= 0, 0)
    found = {"residual": gradient}
    if saved.mean is not None:
        if "beta" in needs:
            found["beta"] = gradient.sum(0, dtype=wide)  # (D,)
        if "gamma" in needs:
            # Computed again. To derive it from the weights' gradient would cancel large sums.
            unit = torch.ones_like(saved.mean), torch.zeros_like(saved.mean)
            norm = FrozenNorm(saved.mean, saved.variance, *unit, saved.eps)
            normalized = convolve(features, weights, tables, saved.bias, norm)  # (outputs, D)
            found["gamma"] = (gradient.to(wide) * normalized).sum(0)
        scale = saved.gamma * (saved.variance.to(wide) + saved.eps).rsqrt()  # (D,)
        gradient = (gradient * scale).to(gradient.dtype)
    if "bias" in needs:
        found["bias"] = gradient.sum(0, dtype=wide)
    if "weights" in needs:
        found["weights"] = weight_gradient(features, gradient, weights, tables)
    if "features" in needs:
        found["features"] = convolve(gradient, weights.transpose(1, 2), tables.inverted())
    return found


def _weight_gradient_backward(saved: Named, weights: Tensor) -> ByName:
    tables = _tables_in(saved)
    return {
        "features": convolve(saved.gradient, weights.transpose(1, 2), tables.inverted()),
        "gradient": convolve(saved.features, weights, tables),
    }


def _count_flops(weights: Tensor, table: Tensor) -> int:
    """A multiply and an add for each weight of each tap that finds an input."""
    return 2 * int((table >= 0).sum()) * weights.shape[1] * weights.shape[2]


@define(
    lambda features, weights, table, *rest: features.new_empty(table.shape[0], weights.shape[2]),
    _backward,
    _save,
    in_onnx.convolve,
    lambda features, weights, table, *rest: _count_flops(weights, table),
)
def _convolve(
    features: Tensor,
    weights: Tensor,
    table: Tensor,
    order: Tensor | None,
    inverse: Tensor,
    inverse_order: Tensor | None,
    mirrored: bool,
    inverse_mirrored: bool,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    gamma: Tensor | None,
    beta: Tensor | None,
    eps: float,
    residual: Tensor | None,
    relu: bool,
) -> Tensor:
    call = Call("convolve", features.device, weights=weights, inputs=features, table=table)
    call.set(order=order, mirrored=mirrored, allow_tf32=_may_round(features))
    call.set(bias=bias, residual=residual, relu=relu)
    if mean is not None:
        call.set(mean=mean, variance=variance, gamma=gamma, beta=beta, epsilon=eps)
    return call.result("outputs")


@define(
    lambda features, gradient, like, *tables: torch.empty_like(like),
    _weight_gradient_backward,
    lambda given, output: {**vars(given), "like": None},
    flops=lambda features, gradient, like, table, *rest: _count_flops(like, table),
)
def _weight_gradient(
    features: Tensor,
    gradient: Tensor,
    like: Tensor,
    table: Tensor,
    order: Tensor | None,
    inverse: Tensor,
    inverse_order: Tensor | None,
    mirrored: bool,
    inverse_mirrored: bool,
) -> Tensor:
    call = Call("weight_gradient", features.device, inputs=features, outputs=gradient, table=table)
    call.set(mirrored=mirrored, allow_tf32=_may_round(features))
    # With the weight's own strides, so that autograd need not copy it.
    total = call.output("weights", into=torch.empty_like(like))
    call.run()
    return total


def weight_gradient(
    features: Tensor, gradient: Tensor, weights: Tensor, kernel_map: KernelMap
) -> Tensor:
    """(taps, C, D), like `weights`, from (inputs, C) features and the (outputs, D) gradient."""
    return _weight_gradient(features, gradient, weights.detach(), *kernel_map.tables)


def convolve(
    features: Tensor,
    weights: Tensor,
    kernel_map: KernelMap,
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
    norm = norm or _NO_NORM
    return _convolve(features, weights, *kernel_map.tables, bias, *norm, residual, relu)
