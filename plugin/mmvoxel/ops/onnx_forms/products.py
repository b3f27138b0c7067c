"""Convolution and pooling over a neighbour table."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .indexing import with_zero_row

TAPS_PER_PRODUCT = 3  # the gathered rows are a copy of the features for each of these


def convolve(features: Tensor, weights: Tensor, table: Tensor, *rest: Any) -> Tensor:
    _, _, _, mirrored, _, bias, mean, variance, gamma, beta, eps, residual, relu = rest
    taps, channels, width = weights.shape
    weights = weights.flip(0) if mirrored else weights
    total = weights.new_zeros(width) if bias is None else bias
    if mean is not None:
        scale = gamma / (variance + eps).sqrt()
        weights, total = weights * scale, (total - mean) * scale + beta
    weights, total = weights.to(features.dtype), total.to(features.dtype)
    total = total if residual is None else total + residual
    rows, numbers = with_zero_row(features), table + 1
    for first in range(0, taps, TAPS_PER_PRODUCT):
        part = weights[first : first + TAPS_PER_PRODUCT]
        gathered = F.embedding(numbers[:, first : first + TAPS_PER_PRODUCT], rows)
        gathered = gathered.view(table.shape[0], part.shape[0] * channels)
        total = torch.addmm(total, gathered, part.reshape(-1, width))
    return total.relu() if relu else total


def max_pool(features: Tensor, table: Tensor, inverse: Tensor) -> Tensor:
    positive = torch.where(features > 0, features, 0)  # which NaN is not
    return F.embedding(table + 1, with_zero_row(positive)).amax(1)


def pool_winners(features: Tensor, table: Tensor) -> Tensor:
    lowest = torch.finfo(features.dtype).min  # NaN and -inf count as this, which beats no input
    values = F.pad(torch.where(features > lowest, features, lowest), (0, 0, 1, 0), value=-math.inf)
    return table.gather(1, F.embedding(table + 1, values).argmax(1))
