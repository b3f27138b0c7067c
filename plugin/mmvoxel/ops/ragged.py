"""The one layout of a batch in the point ops: all rows, and the offsets at which samples start."""

from __future__ import annotations

from itertools import accumulate
from typing import Any, Iterable, NamedTuple, Sequence

import torch
from torch import Tensor

from .._native.tracing import is_compiling
from ..checks import Points


class Ragged(NamedTuple):
    rows: Tensor
    offsets: Tensor  # (samples + 1,) int32


def offsets_of(counts: Iterable[int], device: torch.device) -> Tensor:
    """On a GPU it is filled by kernels, since a copy from the CPU would wait for the device."""
    ends = list(accumulate(counts))
    if device.type != "cuda" or is_compiling():
        return torch.tensor([0, *ends], dtype=torch.int32, device=device)
    step = max(ends[-1] // len(ends), 1)  # right for every sample, if their sizes are equal
    offsets = torch.arange(0, step * len(ends) + 1, step, dtype=torch.int32, device=device)
    for at, end in enumerate(ends, 1):
        if end != at * step:
            offsets[at].fill_(end)
    return offsets


def ragged(samples: Sequence[Tensor]) -> Ragged:
    rows = torch.cat(list(samples)) if len(samples) > 1 else samples[0]
    return Ragged(rows, offsets_of((each.shape[0] for each in samples), rows.device))


def sample_of_rows(rows: Tensor, offsets: Tensor) -> Tensor:
    return torch.bucketize(rows, offsets[1:].long(), right=True)


def for_each_cloud(name: str, value: Points, clouds: Sequence[Tensor], batched: bool) -> list[Any]:
    """An argument that is a list if `points` is, and otherwise one tensor."""
    if batched != isinstance(value, (list, tuple)) or (batched and len(value) != len(clouds)):
        given = f"a list of {len(value)}" if isinstance(value, (list, tuple)) else "not a list"
        wanted = f"a list of {len(clouds)} tensors" if batched else "one tensor"
        raise ValueError(f"{name} is {given}, but it must be {wanted}, as points is")
    return list(value) if batched else [value]
