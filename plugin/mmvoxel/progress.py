"""Goes through long jobs with a progress bar, and says what a command finds as it works."""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
import warnings
from collections import deque
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Sequence, TypeVar

import torch

from .errors import UserError
from .other_packages import is_installed
from .signals import ignore_stops

if TYPE_CHECKING:
    from multiprocessing.synchronize import Event

Item = TypeVar("Item")
Result = TypeVar("Result")

LOG_SECONDS = 30
MOST_JOBS_A_CHUNK, CHUNKS_AHEAD = 4, 4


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


# In a worker: what it does to each job, and whether its command wants no more results.
_work: Callable[[Any], Any]
_has_stopped: Event


def _start_worker(work: Callable[[Any], Any], has_stopped: Event) -> None:
    """It leaves signals to its command, so that it never stops with half of a file written."""
    global _work, _has_stopped
    _work, _has_stopped = work, has_stopped
    ignore_stops()
    torch.set_num_threads(1)  # the others have the other cores, and OpenMP hangs after a fork
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _work_unless_stopped(jobs: Sequence[Any]) -> list[Any]:
    return [_work(job) for job in jobs if not _has_stopped.is_set()]


def _in_order(pool: Executor, jobs: Sequence[Any], workers: int) -> Iterator[Any]:
    """Only a few chunks are ahead of the caller, so that large results do not pile up."""
    size = min(1 + len(jobs) // (64 * workers), MOST_JOBS_A_CHUNK)
    pending: deque[Future[list[Any]]] = deque()
    for first in range(0, len(jobs), size):
        pending.append(pool.submit(_work_unless_stopped, jobs[first : first + size]))
        if len(pending) > CHUNKS_AHEAD * workers:
            yield from pending.popleft().result()
    for each in pending:
        yield from each.result()


def results_of(
    work: Callable[[Item], Result], jobs: Sequence[Item], workers: int | None, label: str
) -> Iterator[Result]:
    """From worker processes, in the jobs' order. No `workers` means one a core, up to 16."""
    workers = min(workers or min(len(os.sched_getaffinity(0)), 16), len(jobs))
    if workers <= 1:
        yield from progress(map(work, jobs), label, len(jobs))
        return
    has_stopped, others = multiprocessing.Event(), set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, None, _start_worker, (work, has_stopped)) as pool:
        try:
            yield from progress(_in_order(pool, list(jobs), workers), label, len(jobs))
        except BrokenExecutor:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise UserError(
                "a worker process was killed, as when memory runs out; pass a lower --workers"
            ) from None
        finally:
            has_stopped.set()


def map_jobs(
    work: Callable[[Item], Result], jobs: Sequence[Item], workers: int | None, label: str
) -> list[Result]:
    return list(results_of(work, jobs, workers, label))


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
