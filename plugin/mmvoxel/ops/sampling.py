"""Resizing of feature maps."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def resize(features: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    """On CUDA, torch refuses this gradient in deterministic mode, so then it is two products."""
    if tuple(features.shape[2:]) == tuple(size):
        return features
    features = features.float()  # older torch cannot interpolate bfloat16
    if not torch.are_deterministic_algorithms_enabled():
        return F.interpolate(features, size=tuple(size), mode=mode, align_corners=False)
    by_row, by_column = (  # (before, after): the resizing of an identity matrix's rows
        F.interpolate(
            torch.eye(before, device=features.device)[None, None],
            (before, after),
            mode=mode,
            align_corners=False,
        )[0, 0]
        for before, after in zip(features.shape[2:], size)
    )
    return (by_row.T @ features @ by_column).float()
