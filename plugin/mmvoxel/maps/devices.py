"""Keeps a GPU busy, and makes it repeatable on request."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any, ContextManager

import torch
from torch import Tensor

from .._native import abi, loader
from .._native.tracing import is_compiling

LARGE_MAP = 2**20  # values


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


@functools.lru_cache(maxsize=None)
def cpu_has_bfloat16() -> bool:
    """Without these instructions torch emulates it, at a small part of float32's speed."""
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def in_fastest_layout(bev: Tensor) -> Tensor:
    """For convolutions on an x86 CPU: channels last, but for a large map's gradients with AVX2."""
    simd = 0 if bev.is_cuda or is_compiling() else loader.library().mmv_cpu_simd()
    if not simd:
        return bev
    is_slow = simd == abi.SIMD["avx2"] and bev.requires_grad and bev.numel() > LARGE_MAP
    return bev.contiguous(memory_format=torch.contiguous_format if is_slow else torch.channels_last)


def make_deterministic() -> None:
    """From here on, an op whose result could vary from run to run raises an error that names it."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # or torch refuses every product
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    torch.use_deterministic_algorithms(True)
