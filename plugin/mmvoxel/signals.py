"""The signals that ask a process to stop: Ctrl-C, `kill` or a scheduler, and a closed terminal."""

from __future__ import annotations

import contextlib
import signal
import threading
from typing import Callable, Iterator

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def ignore_stops() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


@contextlib.contextmanager
def handling_stops(handler: Callable[[int], None]) -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays so. Only the main thread takes any."""
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda received, frame: handler(received))
        for number in STOP_SIGNALS
        if is_main and signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for number, each in earlier.items():
            signal.signal(number, each)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A request to stop takes effect after the block."""
    received: list[int] = []
    try:
        with handling_stops(received.append):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
