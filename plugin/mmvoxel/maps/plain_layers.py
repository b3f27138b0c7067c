"""The decoder's plain layers, which on a CPU use our kernels and work in place.

On AMD's processors, torch's matrix product leaves out AVX-512, and so has half the speed of ours.
glibc seldom reuses an aligned buffer that is freed between two that stay, so each temporary adds to
the peak memory.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .._native import abi
from .._native.loader import library
from ..ops.convolution import convolve
from ..ops.kernel_map import identity_map
from ..ops.self_attention import draw_seed, dropout, runs_natively

# Below either of these, torch's quicker call wins.
LEAST_PRODUCTS, LEAST_OUTPUTS = 2**25, 16
# With these, a freed product leaves room to align a gradient of its shape, so glibc reuses it.
SPARE_ROWS = 16


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_large = runs_natively(x) and x.numel() * len(weight) >= LEAST_PRODUCTS
    if not (is_large and len(weight) >= LEAST_OUTPUTS):
        return F.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1])
    if library().mmv_cpu_simd() == abi.SIMD["avx512"]:
        product = convolve(rows, weight.t()[None], identity_map(rows), bias)
    else:
        product = rows.new_empty(len(rows) + SPARE_ROWS, len(weight))
        product.resize_(len(rows), len(weight))
        product = product.zero_() if bias is None else product.copy_(bias)
        product.addmm_(rows, weight.t())
    # As torch's matmul does. After an op in place on a true view, autograd would copy it twice.
    return torch.ops.aten._unsafe_view(product, [*x.shape[:-1], len(weight)])


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def may_overwrite(product: Tensor) -> bool:
    return runs_natively(product) and product._base is None


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if self.training and self.p and runs_natively(input):
            return dropout(input, self.p, draw_seed(), may_overwrite(input))
        return super().forward(input)


class ReLU(nn.ReLU):
    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, may_overwrite(input))
