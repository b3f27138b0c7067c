"""Runs a converter's jobs in worker processes, with a progress bar."""

from __future__ import annotations

import os
import signal
from concurrent.futures import ProcessPoolExecutor
from typing import Callable, Sequence, TypeVar

from ..progress import progress

Job = TypeVar("Job")
Result = TypeVar("Result")


def map_jobs(
    work: Callable[[Job], Result], jobs: Sequence[Job], workers: int | None, label: str
) -> list[Result]:
    """Results come in the jobs' order. No `workers` means one a core, up to 16."""
    workers = min(workers or min(os.cpu_count() or 1, 16), len(jobs))
    if workers <= 1:
        return list(progress(map(work, jobs), label, len(jobs)))
    # Ctrl-C ends a worker without a traceback, and this process says why.
    quietly = signal.SIGINT, signal.SIG_DFL
    with ProcessPoolExecutor(workers, initializer=signal.signal, initargs=quietly) as pool:
        results = pool.map(work, jobs, chunksize=1 + len(jobs) // (64 * workers))
        return list(progress(results, label, len(jobs)))
