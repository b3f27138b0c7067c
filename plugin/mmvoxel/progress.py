"""Goes through long jobs with a progress bar, and says what a command finds as it works."""

from __future__ import annotations

import os
import signal
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Callable, Iterable, Sequence, TypeVar

from .other_packages import is_installed

Item = TypeVar("Item")
Result = TypeVar("Result")

LOG_SECONDS = 30


def progress(
    items: Iterable[Item], label: str, total: int | None = None, shown: bool = True
) -> Iterable[Item]:
    """A bar on stderr, if tqdm is installed. In a log file it is drawn only every half minute."""
    if not is_installed("tqdm"):
        return items
    from tqdm import tqdm

    names = () if sys.stderr.isatty() else ("delay", "mininterval", "maxinterval")
    pace = dict.fromkeys(names, LOG_SECONDS)
    return tqdm(items, label, total, leave=False, disable=not shown, **pace)


def map_jobs(
    work: Callable[[Item], Result], jobs: Sequence[Item], workers: int | None, label: str
) -> list[Result]:
    """In worker processes, and in the jobs' order. No `workers` means one a core, up to 16."""
    workers = min(workers or min(os.cpu_count() or 1, 16), len(jobs))
    if workers <= 1:
        return list(progress(map(work, jobs), label, len(jobs)))
    # Ctrl-C ends a worker without a traceback, and this process says why.
    quietly = signal.SIGINT, signal.SIG_DFL
    with ProcessPoolExecutor(workers, initializer=signal.signal, initargs=quietly) as pool:
        results = pool.map(work, jobs, chunksize=1 + len(jobs) // (64 * workers))
        return list(progress(results, label, len(jobs)))


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """For a fault in a user's files, which no line of their code has caused."""
    warnings.warn(message, category, stacklevel=2)


def warn_unused(place: object, what: str, names: Sequence[object]) -> None:
    """Names and counts what a user's files hold and nothing reads."""
    if names:
        rest = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
        listed = ", ".join(map(str, names[:8]))
        warnings.warn(f"{place}: {what} ({len(names):,}): {listed}{rest}", stacklevel=2)


def note(line: str) -> None:
    """Says how input was read, on stderr, since a command's output may be JSON."""
    print(line, file=sys.stderr)


def say(line: str) -> None:
    """Prints a line without breaking a bar."""
    if is_installed("tqdm"):
        from tqdm import tqdm

        tqdm.write(line)
    else:
        print(line)
