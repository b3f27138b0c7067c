"""How a command ends early: with one line, and after it has removed its unfinished files."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import sys
from typing import Iterator

from ..errors import OutputError, UserError
from ..extras import install_command
from ..signals import handling_stops, ignore_stops


def _full_disk(error: BaseException | None) -> str | None:
    """It may lie behind another error, which a library's clean-up raised."""
    if error is None or isinstance(error, OutputError):
        return None
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            f"the disk is full{f' at {error.filename}' if error.filename else ''}; free some space"
        )
    if isinstance(error, OSError) and "No usable temporary directory" in str(error):
        return "the disk for temporary files is full or read-only; free some space, or set TMPDIR"
    return _full_disk(error.__context__)


def _one_line(error: BaseException) -> str | None:
    """None for an error that may be a bug, which needs its traceback."""
    message = str(error).strip()
    if "DataLoader worker process" in message:  # it holds a traceback, and ends with the cause
        message = message.splitlines()[-1].partition(": ")[2]
    if isinstance(error, (UserError, PermissionError)):
        return message
    command = install_command(error)
    return f"{message}; run: {command}" if command else None


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """A fault in the user's input, or a signal to stop, ends the process with one line."""
    received: list[int] = []

    def interrupt(number: int) -> None:
        received.append(number)
        if not isinstance(sys.exc_info()[1], KeyboardInterrupt):  # or it is tidying up already
            raise KeyboardInterrupt

    try:
        with handling_stops(interrupt):
            yield
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("MMVOXEL_TRACEBACK"):
            raise
        if received:
            ignore_stops()  # as scratch folders are removed when the process ends
        # After a signal, any other error comes from workers that got it too.
        if received or isinstance(error, KeyboardInterrupt):
            print("interrupted", file=sys.stderr)
            sys.exit(128 + (received[0] if received else signal.SIGINT))
        message = _full_disk(error) or _one_line(error)
        if message is None:
            raise
        sys.exit(f"error: {message}")
