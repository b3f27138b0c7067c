"""Compares the contenders' results, and measures their time and memory."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import random
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from mmvoxel._native import launch

MIN_CALLS, MIN_SLOW_CALLS = 7, 3
SLOW_SECONDS = 15  # for all the rounds of a case


def agree(ours: Sequence[Tensor], theirs: Sequence[Tensor], exactly: bool) -> bool:
    """Sums may differ by rounding, since peers add in other orders."""

    def same(a: Tensor, b: Tensor) -> bool:
        if a.shape != b.shape or exactly or not a.is_floating_point():
            return torch.equal(a, b.to(a.dtype))
        tolerance = 3e-2 if a.dtype == torch.float16 else 1e-4
        return bool((a - b).abs().max() <= tolerance * b.abs().max())

    return all(map(same, ours, theirs))


def median_milliseconds(
    calls: Mapping[str, Callable[[], Any]], device: torch.device, seconds: float
) -> dict[str, float]:
    """Single calls, each just after a parallel torch op, as in a model.

    The contenders take turns, so that none finds the caches as it left them, and a noisy moment
    falls on all. Each round has a new order, so that none always follows the same one.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    operand, order = torch.ones(1 << 20, device=device), random.Random(0)

    def wait() -> None:
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    began, rounds = time.perf_counter(), 0

    def is_enough() -> bool:
        spent = time.perf_counter() - began
        least = MIN_SLOW_CALLS if spent > SLOW_SECONDS else MIN_CALLS
        return rounds >= least and spent >= seconds * len(calls)

    while not is_enough():
        for name in order.sample(list(calls), len(calls)):
            operand.mul(2)
            wait()
            start = time.perf_counter()
            calls[name]()
            wait()
            times[name].append(time.perf_counter() - start)
        rounds += 1
    return {name: 1e3 * statistics.median(each) for name, each in times.items()}


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**6))"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            time.sleep(0.1)
            yield
        finally:
            process.kill()


def _resident_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(found[1]) if found else 0


def working_megabytes(make: Callable[[], Any], device: torch.device) -> float | None:
    """The peak beyond the outputs, from set-up through a first call. None if it cannot be read."""
    launch.release_workspace()
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        outputs = make()()
        peak = torch.cuda.max_memory_allocated(device)
    else:
        try:
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")
        except (AttributeError, OSError):
            return None
        before = _resident_bytes("VmRSS")
        outputs = make()()
        peak = _resident_bytes("VmHWM")
    return max(0, peak - before - sum(x.numel() * x.element_size() for x in outputs)) / 1e6
