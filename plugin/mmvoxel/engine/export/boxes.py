"""Compares an exported detector's boxes with the eager one's."""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from .exportable import Agreement

SCORE_TOLERANCE, BOX_TOLERANCE = 1e-3, 0.01  # the second in metres and radians
MAP_TOLERANCE = 1e-3  # of the head's maps, as a share of each one's largest value
JITTER, JITTERED_TRIES = 1e-4, 16


class Boxes(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray


def distances(wanted: Boxes, found: Boxes) -> np.ndarray:
    """From each wanted box to the nearest found one of its label and score, or infinity."""
    apart = np.abs(wanted.boxes[:, None] - found.boxes)
    apart[..., 6] = np.abs((apart[..., 6] + np.pi) % (2 * np.pi) - np.pi)
    may_pair = np.abs(wanted.scores[:, None] - found.scores) <= SCORE_TOLERANCE
    may_pair &= wanted.labels[:, None] == found.labels
    return np.where(may_pair, apart.max(-1), np.inf).min(1, initial=np.inf)


def compare_boxes(
    found: Boxes, expected: Boxes, maps: Sequence[Tensor], decode: Callable[..., Boxes]
) -> Agreement:
    """Where scores tie, rounding chooses the box. So a box that does not survive a jitter of the
    head's `maps`, which `decode` turns into boxes, may be another."""
    found = Boxes(*(each[found.labels >= 0] for each in found))
    apart, is_new = distances(expected, found), distances(found, expected) > BOX_TOLERANCE
    is_sure, room, random = np.ones(len(apart), bool), 0, torch.Generator().manual_seed(0)
    for _ in range(JITTERED_TRIES if is_new.any() or (apart > BOX_TOLERANCE).any() else 0):
        other = decode([x + JITTER * torch.randn(x.shape, generator=random) for x in maps])
        is_sure &= distances(expected, other) <= BOX_TOLERANCE
        room = max(room, int((distances(other, expected) > BOX_TOLERANCE).sum()))
    largest, tied = apart[is_sure].max(initial=0), int((~is_sure).sum())
    account = f"{is_sure.sum()} boxes differ by {largest:.1e} m"
    if tied or is_new.any():
        account += f", {tied} more hang on ties, and {is_new.sum()} are new"
    return Agreement(largest <= BOX_TOLERANCE and is_new.sum() <= tied + room, account)


def compare_maps(found: Sequence[np.ndarray], expected: Sequence[Tensor]) -> Agreement:
    """These can differ even where there is no box to find."""
    pairs = zip(found, (each.numpy() for each in expected))
    share = np.max([np.abs(a - b).max() / max(np.abs(b).max(), 1e-6) for a, b in pairs])
    return Agreement(share <= MAP_TOLERANCE, f"the head's maps differ by {share:.1e}")
