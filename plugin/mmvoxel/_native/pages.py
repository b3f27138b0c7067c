"""Asks Linux for huge pages under large CPU buffers, as numpy does for its arrays.

Faulting in a fresh output 4 KiB at a time takes longer than the op that fills it.
"""

from __future__ import annotations

import ctypes
import mmap
import os

from torch import Tensor

HUGE_PAGE_BYTES = 2 << 20
MIN_HUGE_ELEMENTS = 2 * HUGE_PAGE_BYTES // 8  # fewer are below 4 MiB in every dtype
_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def prefer_huge_pages(tensor: Tensor) -> None:
    size = tensor.numel() * tensor.element_size()
    if size >= 2 * HUGE_PAGE_BYTES and _ADVICE and os.environ.get("MMVOXEL_HUGE_PAGES") != "0":
        skipped = -tensor.data_ptr() % HUGE_PAGE_BYTES
        whole_pages = (size - skipped) // HUGE_PAGE_BYTES
        _madvise(tensor.data_ptr() + skipped, whole_pages * HUGE_PAGE_BYTES, _ADVICE)
