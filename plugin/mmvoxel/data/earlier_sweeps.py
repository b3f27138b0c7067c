"""The earlier sweeps that a frame can use."""

from __future__ import annotations

from typing import Sequence

from .index import Sample, Sweep

LISTED_SWEEPS = 9
OLDEST_SWEEP = 2 * 10**9  # in nanoseconds; a longer gap is another recording


def sweeps_for(frame: Sweep, before: Sequence[Sweep]) -> list[Sweep]:
    """Of frames in the order of their times, those that can be merged, newest first."""
    newest = reversed(before[-LISTED_SWEEPS:])
    return [each for each in newest if 0 < frame.timestamp - each.timestamp <= OLDEST_SWEEP]


def link_sweeps(samples: Sequence[Sample]) -> None:
    """Makes the frames just before each sample of one recording its earlier sweeps."""
    ordered = sorted(samples, key=lambda sample: sample.frame.timestamp)
    frames = [sample.frame for sample in ordered]
    for at, sample in enumerate(ordered):
        sample.sweeps = sweeps_for(sample.frame, frames[max(0, at - LISTED_SWEEPS) : at])
