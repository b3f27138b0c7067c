"""Calls voxel_layer on a tensor's device and stream, with the workspace that it asks for."""

from __future__ import annotations

import functools
import os
import posix
import threading
from ctypes import byref, c_void_p, cast
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from . import abi, loader
from .arguments import Arguments, empty
from .threads import team
from .tracing import refuse_tracers

# Faulting in new CPU pages is slower than the ops, so each thread keeps a workspace up to this
# size.
MAX_KEPT_BYTES = 128 << 20
_kept = threading.local()
_NO_WORKSPACE = None, 0, 0  # the tensor, its address and its size
_CPU = torch.device("cpu")
_Context = abi.STRUCTS["context"]

# For memory checkers, which cannot see an overrun from one array of a workspace into the next.
SEPARATE_ARRAYS = os.environ.get("MMVOXEL_SEPARATE_ARRAYS") == "1"


def release_workspace() -> None:
    _kept.workspace = _NO_WORKSPACE


@functools.lru_cache(maxsize=64)
def _cpu_context(threads: int, simd: bytes | None, team: int, workspace: int, size: int) -> bytes:
    """Kept, because copying a struct is quicker than filling one."""
    name = os.fsdecode(simd or "avx512")
    if name not in abi.SIMD:
        raise InputError(f"MMVOXEL_SIMD is {name!r}; use one of {', '.join(abi.SIMD)}")
    return bytes(_Context(-1, 0, threads, abi.SIMD[name], workspace, size, team))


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
        if device == _CPU:  # reading a device's type takes ten times as long
            self.workspace, address, size = getattr(_kept, "workspace", _NO_WORKSPACE)
            simd = posix.environ.get(b"MMVOXEL_SIMD")  # the dict behind os.environ, which is slow
            context = _cpu_context(torch.get_num_threads(), simd, team(), address, size)
            self.context = _Context.from_buffer_copy(context)
        elif device.type == "cuda":
            self.context = _Context(device.index, _current_stream(device.index))
        else:
            raise ValueError(f"a tensor is on {device}, but mmvoxel runs on the CPU or on CUDA")
        if SEPARATE_ARRAYS:
            self._array_source = _separate_arrays(device)
            self.context.arrays = cast(self._array_source, c_void_p).value

    def use(self, workspace: Tensor | None) -> None:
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
        self.use(empty(self.device, size, dtype=torch.uint8))
        if keep:
            _kept.workspace = self.workspace, self.context.workspace, size

    def run(self, op: str, arguments: Arguments) -> None:
        library = loader.library()
        function, args = getattr(library, "mmv_" + op), arguments.struct
        status = function(byref(self.context), byref(args))
        if status == abi.NEEDS_WORKSPACE:
            self._grow()
            status = function(byref(self.context), byref(args))
        if status == abi.OK:
            return
        if status == abi.BAD_INDEX:
            if arguments.name_bad_index:
                arguments.name_bad_index()
            raise IndexError(library.mmv_last_error().decode())
        if status == abi.TOO_LARGE:
            raise ValueError(library.mmv_last_error().decode())
        is_gpu = self.device.type == "cuda"
        gpu = torch.cuda.get_device_capability(self.device) if is_gpu else None
        raise RuntimeError(loader.explain_failure(library.mmv_last_error().decode(), gpu))


class Call(Arguments):
    """A call of one of the header's ops. The names are those of its struct."""

    def __init__(self, op: str, device: torch.device, /, **given: Any) -> None:
        self.op, self.launcher = op, Launcher(device)
        super().__init__(abi.OPS[op](), device)
        self._set(given)

    def run(self, then: str | None = None) -> None:
        """`then` names the `_write` call that follows a `_plan`."""
        self.launcher.run(then or self.op, self)

    def result(self, name: str, *last_sizes: int) -> Tensor:
        """Runs an op that has one output."""
        output = self.output(name, *last_sizes)
        self.run()
        return output

    def results(self, first: str, second: str) -> tuple[Tensor, Tensor]:
        """Runs an op that has two outputs."""
        return self.output(first), self.result(second)
