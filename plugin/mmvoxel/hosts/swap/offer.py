"""What mmvoxel has for one compiled extension."""

from __future__ import annotations

from typing import Any, Callable, Collection, Dict, NamedTuple

import torch
from torch import Tensor

Functions = Dict[str, Callable[..., Any]]


class Offer(NamedTuple):
    """`functions` have the extension's own names and signatures."""

    about: str  # what they are, in a few words
    functions: Functions
    always: Collection[str] = ()  # those that are ours even where the host's own runs
    host_has_on_cpu: Collection[str] = ()
    # Calls one of the functions on a tiny input. If the host's gives our result on a GPU, its
    # build runs there. Many do not check their launches, so an error alone would not tell.
    probe: Callable[[Functions, torch.device], Tensor] | None = None


def by_name(*functions: Callable[..., Any]) -> Functions:
    return {function.__name__: function for function in functions}


def write_kept(keep: Tensor, kept: Tensor) -> int:
    """Into the first rows of the caller's buffer, which may be on another device."""
    keep[: len(kept)] = kept
    return len(kept)
