"""Notices that cells were edited in place after a table was built from them.

It reads torch's own count of a tensor's edits, which needs no wait for the device.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple, TypeVar

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class Stamp(NamedTuple):
    identity: int
    edits: int

    @classmethod
    def of(cls, cells: Tensor) -> Stamp:
        return cls(id(cells), cells._version)

    def is_stale(self, cells: Tensor, if_unknown: bool = True) -> bool:
        """There is no telling after a deep copy or a pickle."""
        return self.edits != cells._version if self.identity == id(cells) else if_unknown


def counting_edits(function: Function) -> Function:
    """Runs it outside inference mode, whose tensors have no such count."""

    @functools.wraps(function)
    def run(*args: Any, **options: Any) -> Any:
        if not torch.is_inference_mode_enabled():
            return function(*args, **options)
        with torch.inference_mode(False):
            return function(*args, **options)

    return run  # type: ignore[return-value]


@counting_edits
def countable(cells: Tensor) -> Tensor:
    """The tensor itself or, if it was made in inference mode, a copy that counts its edits."""
    try:
        _ = cells._version
    except RuntimeError:  # torch 1.9 has no `is_inference`
        return cells.clone()
    return cells
