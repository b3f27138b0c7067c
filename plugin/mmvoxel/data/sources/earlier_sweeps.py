"""The earlier sweeps that a frame can use."""

from __future__ import annotations

from typing import Sequence

from ..index import Sample

LISTED_SWEEPS = 9
OLDEST_SWEEP = 2 * 10**9  # in nanoseconds; a longer gap is another recording


def link_sweeps(samples: Sequence[Sample]) -> None:
    """Makes the frames just before each sample of one recording its earlier sweeps."""
    ordered = sorted(samples, key=lambda sample: sample.frame.timestamp)
    for at, sample in enumerate(ordered):
        earlier = [each.frame for each in reversed(ordered[max(0, at - LISTED_SWEEPS) : at])]
        now = sample.frame.timestamp
        sample.sweeps = [each for each in earlier if 0 < now - each.timestamp <= OLDEST_SWEEP]
