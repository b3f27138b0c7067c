"""Sparse convolution over a neighbour table.

Both passes only gather, the backward one through the inverse table, so neither needs atomics.
float32 on the CPU has a native kernel; everything else gathers rows for torch's GEMM.
"""

from __future__ import annotations

from typing import Any, Iterator

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from .._native import abi
from .._native.launch import Launcher
from .neighbours import Neighbours
from .rows import wide_dtype

NATIVE_CHANNEL_MULTIPLE = 16
MOST_GATHERED_ELEMENTS = 1 << 26


def _has_native_kernel(features: Tensor) -> bool:
    return features.device.type == "cpu" and features.dtype == torch.float32


def _pad_channels(tensor: Tensor) -> Tensor:
    missing = -tensor.shape[-1] % NATIVE_CHANNEL_MULTIPLE
    return (F.pad(tensor, (0, missing)) if missing else tensor).contiguous()


def _run_native(name: str, inputs: Tensor, table: Tensor, weights: Tensor, outputs: Tensor) -> None:
    tensors = (inputs.contiguous(), table, weights, outputs)
    args = abi.ConvolutionArgs(*map(Tensor.data_ptr, tensors), len(table), *weights.shape)
    Launcher(inputs.device).run(name, args)


def _gathered(features: Tensor, table: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Some output rows at a time, and their (rows, taps * channels) inputs."""
    after_a_zero_row = F.pad(features, (0, 0, 1, 0))
    width = table.shape[1] * features.shape[1]
    step = max(1, MOST_GATHERED_ELEMENTS // width)
    for start in range(0, len(table), step):
        rows = slice(start, start + step)
        yield rows, after_a_zero_row.index_select(0, table[rows].flatten() + 1).view(-1, width)


def _multiply(features: Tensor, table: Tensor, weights: Tensor) -> Tensor:
    channels = weights.shape[2]
    if _has_native_kernel(features):
        weights = _pad_channels(weights)
        outputs = features.new_empty(len(table), weights.shape[2])
        _run_native("mmv_convolve", features, table, weights, outputs)
        return outputs if weights.shape[2] == channels else outputs[:, :channels].contiguous()
    outputs, matrix = features.new_empty(len(table), channels), weights.flatten(0, 1)
    for rows, inputs in _gathered(features, table):
        torch.mm(inputs, matrix, out=outputs[rows])
    return outputs


def _weight_gradient(features: Tensor, table: Tensor, gradient: Tensor) -> Tensor:
    taps, channels = table.shape[1], gradient.shape[1]
    if _has_native_kernel(features):
        gradient = _pad_channels(gradient)
        total = features.new_empty(taps, features.shape[1], gradient.shape[1])
        _run_native("mmv_weight_gradient", features, table, total, gradient)
        return total[..., :channels]
    total = features.new_zeros(taps, features.shape[1], channels, dtype=wide_dtype(features.dtype))
    for rows, inputs in _gathered(features, table):
        total += (inputs.t() @ gradient[rows]).view_as(total)
    return total.to(features.dtype)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weights: Tensor, neighbours: Neighbours) -> Tensor:
        ctx.save_for_backward(features, weights, *neighbours)
        return _multiply(features, neighbours.table, weights)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = gradients
        features, weights, table, inverse = ctx.saved_tensors
        for_features = for_weights = None
        if ctx.needs_input_grad[0]:
            transposed = weights.transpose(1, 2)
            if inverse is None:
                inverse, transposed = table, transposed.flip(0)
            for_features = _multiply(gradient, inverse, transposed)
        if ctx.needs_input_grad[1]:
            for_weights = _weight_gradient(features, table, gradient)
        return for_features, for_weights, None


def _compute_dtype(features: Tensor, weights: Tensor) -> torch.dtype:
    if features.device.type == "cpu" or weights.dtype == torch.float64:
        return wide_dtype(weights.dtype)
    if torch.is_autocast_enabled():
        # Asks torch, whose query for the autocast dtype has changed between versions.
        return torch.mm(weights[0, :0], weights[0, :0].t()).dtype
    return weights.dtype


def convolve(features: Tensor, weights: Tensor, neighbours: Neighbours) -> Tensor:
    """(inputs, C) features and (taps, C, D) weights give (outputs, D)."""
    dtype = _compute_dtype(features, weights)
    outputs = _Convolve.apply(features.to(dtype), weights.to(dtype), neighbours)
    return outputs.to(weights.dtype) if features.device.type == "cpu" else outputs
