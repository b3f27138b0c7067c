"""Progress bars, and other things that a command says as it works."""

from __future__ import annotations

import sys
import warnings
from typing import Iterable, Sequence, TypeVar

from .other_packages import is_installed

Item = TypeVar("Item")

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
