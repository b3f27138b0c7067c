"""Chooses the threads that the CPU kernels run on.

torch's OpenMP threads keep spinning after each torch op, so the kernels use those threads instead
of competing with them. They do not survive a fork: in a child process, any use of them hangs.
"""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
_INTEGER_OF_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


@functools.lru_cache(maxsize=None)
def may_be_forked() -> bool:
    """Asks Linux, because the fork may have happened before mmvoxel was imported."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return True
    return flags == 0 or bool(flags & _FORKED_WITHOUT_EXEC)  # sandboxes report no flags at all


os.register_at_fork(after_in_child=may_be_forked.cache_clear)


@functools.lru_cache(maxsize=None)
def _openmp_entry() -> int:
    """The address of GOMP_parallel in the OpenMP runtime that torch itself uses, or 0."""
    entry: Any = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return ctypes.cast(entry, ctypes.c_void_p).value or 0


def team() -> int:
    """The address for mmv_context.team, or 0 for the library's own threads."""
    return 0 if may_be_forked() else _openmp_entry()


def contiguous(tensor: Tensor) -> Tensor:
    """Like `tensor.contiguous()`, but in a forked child it copies without torch's threads."""
    if tensor.is_cuda or not may_be_forked():
        return tensor.contiguous()
    bits = tensor.detach().view(_INTEGER_OF_SIZE[tensor.element_size()])
    return torch.from_numpy(bits.numpy().copy()).view(tensor.dtype)
