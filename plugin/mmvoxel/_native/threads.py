"""Which threads the CPU kernels may use.

torch's OpenMP threads spin after each of its ops, so the kernels run on those and not beside them.
That team does not survive fork: in a child, using it hangs, be it through torch or through us.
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
    """Asks the kernel, since the fork may have come before mmvoxel was imported."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return True
    return flags == 0 or bool(flags & _FORKED_WITHOUT_EXEC)  # sandboxes report no flags at all


os.register_at_fork(after_in_child=may_be_forked.cache_clear)


@functools.lru_cache(maxsize=None)
def _openmp_entry() -> int:
    """Looked up through torch's own library, so that it is the runtime that torch was built on."""
    entry: Any = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return ctypes.cast(entry, ctypes.c_void_p).value or 0


def team() -> int:
    """The address for mmv_context.team, or 0 for the library's own threads."""
    return 0 if may_be_forked() else _openmp_entry()


def contiguous(tensor: Tensor) -> Tensor:
    """For a kernel to read. In a forked child, the copy does not use torch's threads."""
    if tensor.is_contiguous():
        return tensor
    if tensor.is_cuda or not may_be_forked():
        return tensor.contiguous()
    bits = tensor.detach().view(_INTEGER_OF_SIZE[tensor.element_size()])
    return torch.from_numpy(bits.numpy().copy()).view(tensor.dtype)
