"""Goes through long jobs with a progress bar, and says what a command finds as it works."""

from __future__ import annotations

import functools
import multiprocessing
import os
import sys
import threading
import warnings
from concurrent.futures import BrokenExecutor, CancelledError, ProcessPoolExecutor
from typing import TYPE_CHECKING, Callable, Iterable, Sequence, TypeVar

from .errors import UserError
from .other_packages import is_installed
from .signals import ignore_stops

if TYPE_CHECKING:
    from multiprocessing.synchronize import Event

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


_has_stopped: Event  # in a worker: whether its command wants no more results


def _start_worker(has_stopped: Event) -> None:
    """It leaves signals to its command, so that it never stops with half of a file written."""
    global _has_stopped
    _has_stopped = has_stopped
    ignore_stops()
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _unless_stopped(work: Callable[[Item], Result], job: Item) -> Result:
    if _has_stopped.is_set():
        raise CancelledError
    return work(job)


def map_jobs(
    work: Callable[[Item], Result], jobs: Sequence[Item], workers: int | None, label: str
) -> list[Result]:
    """In worker processes, and in the jobs' order. No `workers` means one a core, up to 16."""
    workers = min(workers or min(os.cpu_count() or 1, 16), len(jobs))
    if workers <= 1:
        return list(progress(map(work, jobs), label, len(jobs)))
    has_stopped, others = multiprocessing.Event(), set(multiprocessing.active_children())
    work, chunk = functools.partial(_unless_stopped, work), 1 + len(jobs) // (64 * workers)
    with ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(has_stopped,)) as pool:
        try:
            return list(progress(pool.map(work, jobs, chunksize=chunk), label, len(jobs)))
        except BrokenExecutor:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise UserError(
                "a worker process was killed, as when memory runs out; pass a lower --workers"
            ) from None
        except BaseException:
            has_stopped.set()
            raise


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """For a fault in a user's files, which no line of their code has caused."""
    warnings.warn(message, category, stacklevel=2)


def warn_unused(place: object, what: str, names: Sequence[object]) -> None:
    """Names and counts what a user's files hold and nothing reads."""
    if names:
        rest = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
        listed = ", ".join(map(str, names[:8]))
        warnings.warn(f"{place}: {what} ({len(names):,}): {listed}{rest}", stacklevel=2)


def as_table(rows: Sequence[Sequence[object]]) -> str:
    width = max(len(str(row[0])) for row in rows)
    return "\n".join(f"{x[0]!s:{width}}" + "".join(f"{y!s:>11}" for y in x[1:]) for x in rows)


def note(line: str) -> None:
    """Says how input was read, on stderr, since a command's output may be JSON."""
    print(line, file=sys.stderr)


def say(line: str) -> None:
    """Prints a line without breaking a bar. In a log file, that would add a bar for each line."""
    if is_installed("tqdm") and sys.stderr.isatty():
        from tqdm import tqdm

        tqdm.write(line)
    else:
        print(line)
