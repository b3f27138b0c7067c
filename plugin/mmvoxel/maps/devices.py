"""Keeps a GPU busy, and makes it repeatable on request."""

from __future__ import annotations

import os
from typing import Any, ContextManager

import torch
from torch import Tensor

from .._native.tracing import is_compiling


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Without waiting for the GPU, which a copy from ordinary memory would do."""
    if device.type != "cuda" or tensor.is_cuda or is_compiling():
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


def without_autocast(device: torch.device) -> ContextManager[Any]:
    """For the depth net and the decoder, which MapTR keeps in float32."""
    if hasattr(torch, "autocast"):
        return torch.autocast(device.type, enabled=False)
    return torch.cuda.amp.autocast(enabled=False)


def make_deterministic() -> None:
    """From here on, an op whose result could vary from run to run raises an error that names it."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # or torch refuses every product
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    torch.use_deterministic_algorithms(True)
