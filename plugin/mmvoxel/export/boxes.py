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


def _jittered(values: Tensor, are_logits: bool, random: torch.Generator) -> Tensor:
    """Large logits move more, since float32 can hardly tell their scores apart."""
    values = values.clamp(max=12) if are_logits else values
    size = JITTER + 1e-6 * values.exp() if are_logits else JITTER
    return values + size * torch.randn(values.shape, generator=random)


def compare_boxes(
    found: Boxes, maps: Sequence[Tensor], are_logits: Sequence[bool], decode: Callable[..., Boxes]
) -> Agreement:
    """With those that `decode` makes of the head's `maps`.

    Where scores tie, rounding chooses the box. So one that a jitter removes may be another.
    """
    found, expected = Boxes(*(each[found.labels >= 0] for each in found)), decode(maps)
    apart, is_new = distances(expected, found), distances(found, expected) > BOX_TOLERANCE
    is_sure, room, counts = np.ones(len(apart), bool), 0, [len(apart)]
    random = torch.Generator().manual_seed(0)
    for _ in range(JITTERED_TRIES if is_new.any() or (apart > BOX_TOLERANCE).any() else 0):
        other = decode([_jittered(*each, random) for each in zip(maps, are_logits)])
        is_sure &= distances(expected, other) <= BOX_TOLERANCE
        room = max(room, int((distances(other, expected) > BOX_TOLERANCE).sum()))
        counts.append(len(other.boxes))
    largest, tied = apart[is_sure].max(initial=0), int((~is_sure).sum())
    holds = largest <= BOX_TOLERANCE and is_new.sum() <= tied + room
    holds &= (
        abs(len(is_new) - len(apart)) <= 2 * np.ptp(counts) and (np.diff(found.scores) <= 0).all()
    )
    account = f"{is_sure.sum()} boxes differ by {largest:.1e} m" if len(apart) else "no box to find"
    if tied or not holds:
        account += (
            f", {tied} more hang on ties, and {is_new.sum()} of the file's {len(is_new)} are new"
        )
    return Agreement(bool(holds), account)


def compare_maps(found: Sequence[np.ndarray], expected: Sequence[Tensor]) -> Agreement:
    """These can differ even where there is no box to find."""
    pairs = zip(found, (each.numpy() for each in expected))
    share = np.max([np.abs(a - b).max() / max(np.abs(b).max(), 1e-6) for a, b in pairs])
    return Agreement(share <= MAP_TOLERANCE, f"the head's maps differ by {share:.1e}")
