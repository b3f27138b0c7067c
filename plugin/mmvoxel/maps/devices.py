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


def in_trainable_layout(large_map: Tensor) -> Tensor:
    """With only AVX2, torch finds its gradients far more slowly if its channels are last."""
    is_on_cpu = large_map.requires_grad and large_map.device.type == "cpu" and not is_compiling()
    is_slow = is_on_cpu and loader.library().mmv_cpu_simd() == abi.SIMD["avx2"]
    return large_map.contiguous() if is_slow else large_map


def make_deterministic() -> None:
    """From here on, an op whose result could vary from run to run raises an error that names it."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # or torch refuses every product
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    torch.use_deterministic_algorithms(True)
