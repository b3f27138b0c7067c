"""Progress bars."""

from __future__ import annotations

import sys
from typing import Iterable, TypeVar

Item = TypeVar("Item")

LOG_SECONDS = 30


def progress(
    items: Iterable[Item], label: str, total: int | None = None, shown: bool = True
) -> Iterable[Item]:
    """A bar on stderr. Where that is a log file, the bar is drawn only every half minute."""
    from tqdm import tqdm

    names = () if sys.stderr.isatty() else ("delay", "mininterval", "maxinterval")
    pace = dict.fromkeys(names, LOG_SECONDS)
    return tqdm(items, label, total, leave=False, disable=not shown, **pace)


def say(line: str) -> None:
    """Prints a line without breaking a bar."""
    from tqdm import tqdm

    tqdm.write(line)
