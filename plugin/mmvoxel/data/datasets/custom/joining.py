"""Joins the pieces that a map stores one line in."""

from __future__ import annotations

from typing import Sequence

import numpy as np
from scipy.spatial import cKDTree

from ...polylines import is_closed

TOUCHING = 0.02  # in metres; seven decimals of a degree are a centimetre
HAIRPIN = np.cos(np.radians(30))  # pieces that leave a point this close together are two lines


def _partners(pieces: Sequence[np.ndarray], directed: bool) -> dict[int, int]:
    """Piece k starts at end 2k and stops at end 2k + 1. Ends pair up where just two meet."""
    tips = np.array([piece[at, :2] for piece in pieces for at in (0, -1)])
    inward = np.array([piece[at, :2] for piece in pieces for at in (1, -2)]) - tips
    inward /= np.maximum(np.hypot(*inward.T), 1e-12)[:, None]
    # Three ends at a point are already too many, so a crowd of them is not listed.
    order = np.lexsort(tips.T)
    kept = np.append(order[:3], order[3:][(tips[order[3:]] != tips[order[:-3]]).any(1)])
    apart, nearest = cKDTree(tips[kept]).query(tips, 3, distance_upper_bound=TOUCHING)
    meeting = [kept[row[is_near]].tolist() for row, is_near in zip(nearest, np.isfinite(apart))]
    partners = {}
    for end, near in enumerate(meeting):
        other = sum(near) - end
        if len(near) != 2 or len(meeting[other]) != 2 or (directed and end % 2 == other % 2):
            continue
        first, second = (pieces[at // 2][-(at % 2)] for at in (end, other))
        is_level = len(first) == len(second) and np.abs(first - second).max() < 1
        if is_level and end // 2 != other // 2 and inward[end] @ inward[other] < HAIRPIN:
            partners[end] = other
    return partners


def join_pieces(lines: Sequence[np.ndarray], directed: bool = False) -> list[np.ndarray]:
    """Each line runs as its first piece does. A `directed` piece is never turned round."""
    pieces = [line for line in lines if not is_closed(line)]
    partners = _partners(pieces, directed) if pieces else {}
    joined, used = [line for line in lines if is_closed(line)], set()

    def onward(end: int) -> list[np.ndarray]:
        found = []
        while end in partners and partners[end] // 2 not in used:
            piece, is_reversed = divmod(partners[end], 2)
            used.add(piece)
            found.append(pieces[piece][:: -1 if is_reversed else 1][1:])
            end = partners[end] ^ 1
        return found

    for at, piece in enumerate(pieces):
        if at not in used:
            used.add(at)
            ahead, behind = onward(2 * at + 1), onward(2 * at)
            line = np.concatenate([*(each[::-1] for each in behind[::-1]), piece, *ahead])
            if ahead and 2 * at in partners and not behind:  # it has come round to its start
                line[-1] = line[0]
            joined.append(line)
    return joined
