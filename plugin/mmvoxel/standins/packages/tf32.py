"""Lets a sparse library's own switch for TF32 overrule torch's, once a project has set it."""

from __future__ import annotations

import contextlib
import operator
import sys
from typing import ContextManager

from ...ops import convolution

_by_torch = convolution.allows_tf32
_switches: list[str] = []


def _allows_tf32() -> bool:
    for switch in _switches:
        package, _, attribute = switch.partition(".")
        if package in sys.modules:
            asked = operator.attrgetter(attribute)(sys.modules[package])
            if asked is not None:
                return bool(asked)
    return _by_torch()


def _forget(switch: str) -> None:
    _switches.remove(switch)
    if not _switches:
        convolution.allows_tf32 = _by_torch


class FollowingTF32(contextlib.ExitStack):
    """Within it, sparse convolutions round to TF32 as this attribute says, unless it is None.

    Args:
        switch: its full name, starting with its package.
        others: more patches, for the same time.
    """

    def __init__(self, switch: str, *others: ContextManager[None]) -> None:
        super().__init__()
        self._switch, self._others = switch, others

    def __enter__(self) -> None:  # type: ignore[override]
        _switches.append(self._switch)
        convolution.allows_tf32 = _allows_tf32
        self.callback(_forget, self._switch)
        for each in self._others:
            self.enter_context(each)
