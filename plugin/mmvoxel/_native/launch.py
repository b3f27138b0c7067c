"""Calls voxel_layer on a tensor's device and stream, with the workspace that it asks for."""

from __future__ import annotations

import functools
import math
import os
import threading
from ctypes import addressof, byref, c_int64, c_void_p, cast
from typing import Any, Sequence

import torch
from torch import Tensor

from ..errors import InputError
from . import abi, loader
from .pages import MIN_HUGE_ELEMENTS, prefer_huge_pages
from .threads import contiguous, team
from .tracing import refuse_tracers

# Faulting in new CPU pages is slower than the ops, so each thread keeps a workspace up to this
# size.
MAX_KEPT_BYTES = 128 << 20
_kept = threading.local()

# For memory checkers, which cannot see an overrun from one array of a workspace into the next.
SEPARATE_ARRAYS = os.environ.get("MMVOXEL_SEPARATE_ARRAYS") == "1"


def release_workspace() -> None:
    _kept.workspace = None


def max_simd() -> int:
    name = os.environ.get("MMVOXEL_SIMD") or "avx512"
    if name not in abi.SIMD:
        raise InputError(f"MMVOXEL_SIMD is {name!r}; use one of {', '.join(abi.SIMD)}")
    return abi.SIMD[name]


def _current_stream(index: int) -> int:
    """Prefers torch's private call, because the public one takes longer than a launch."""
    raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return raw(index) if raw else torch.cuda.current_stream(index).cuda_stream


def _separate_arrays(device: torch.device) -> Any:
    arrays: dict[tuple[int, int], Tensor] = {}

    def array(number: int, size: int) -> int:
        if (number, size) not in arrays:
            arrays[number, size] = torch.empty(size, dtype=torch.uint8, device=device)
        return arrays[number, size].data_ptr()

    return abi.ArraySource(array)


class Launcher:
    """Runs the native calls of one op, which share a workspace."""

    def __init__(self, device: torch.device) -> None:
        refuse_tracers()
        self.device = device
        self.workspace: Tensor | None = None
        if device.type == "cuda":
            self.context = abi.Context(device.index, _current_stream(device.index))
        else:
            self.context = abi.Context(-1, 0, torch.get_num_threads(), max_simd(), 0, 0, team())
            self._use(getattr(_kept, "workspace", None))
        if SEPARATE_ARRAYS:
            self._array_source = _separate_arrays(device)
            self.context.arrays = cast(self._array_source, c_void_p).value

    def _use(self, workspace: Tensor | None) -> None:
        if workspace is not None:
            self.workspace = workspace
            self.context.workspace = workspace.data_ptr()
            self.context.workspace_bytes = workspace.numel()

    def _grow(self) -> None:
        size = self.context.workspace_bytes
        keep = self.device.type == "cpu" and size <= MAX_KEPT_BYTES
        if keep:
            self.workspace = None
            release_workspace()
        self._use(self.empty(size, dtype=torch.uint8))
        if keep:
            _kept.workspace = self.workspace

    def empty(self, *shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
        tensor = torch.empty(shape, dtype=dtype, device=self.device)
        if self.context.device < 0 and math.prod(shape) >= MIN_HUGE_ELEMENTS:
            prefer_huge_pages(tensor)
        return tensor

    def run(self, name: str, args: Any) -> None:
        library = loader.library()
        function = getattr(library, name)
        status = function(byref(self.context), byref(args))
        if status == abi.NEEDS_WORKSPACE:
            self._grow()
            status = function(byref(self.context), byref(args))
        if status == abi.TOO_LARGE:
            raise ValueError(library.mmv_last_error().decode())
        if status != abi.OK:
            gpu = (
                torch.cuda.get_device_capability(self.device)
                if self.device.type == "cuda"
                else None
            )
            raise RuntimeError(loader.explain_failure(library.mmv_last_error().decode(), gpu))


class NativeClouds:
    """An `mmv_clouds` struct. This object keeps alive everything that the struct points to."""

    def __init__(self, clouds: Sequence[Tensor], batched: bool) -> None:
        self.tensors = list(map(contiguous, clouds))
        samples, self.points = len(clouds), 0
        self._arrays = arrays = _int64_array(2 * samples + 1)()  # the pointers, then the starts
        for sample, cloud in enumerate(self.tensors):
            rows, self.channels = cloud.shape
            self.points += rows
            arrays[sample], arrays[samples + 1 + sample] = cloud.data_ptr(), self.points
        self.dtype = clouds[0].dtype
        self.coor_columns = 4 if batched else 3
        pointers = addressof(arrays)
        self._struct = abi.Clouds(
            pointers,
            pointers + 8 * samples,
            samples,
            self.channels,
            abi.DTYPES[self.dtype],
            self.coor_columns,
        )
        self.address = addressof(self._struct)


@functools.lru_cache(maxsize=64)
def _int64_array(length: int) -> Any:
    """Cached, because ctypes would rebuild the array type after each garbage collection."""
    return c_int64 * length


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
