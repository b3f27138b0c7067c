"""Finds boxes that hold no points, and the mistake in their numbers that would explain it."""

from __future__ import annotations

import itertools
from typing import NamedTuple, Sequence

import numpy as np

from .boxes import holds

MARGIN = 0.05  # in metres, as a surface's points lie on both sides of a tight box
CLEARANCE = 0.2  # in metres: lower points are the ground's
GAIN, LEAST_GAIN = 1.25, 4  # in points held, by which another reading is plainly better
LEAST_GROUND = 20  # points
DEGREES = "their yaw is in degrees; give it in radians"
SUNK = "their z is the bottom's, not the centre's; raise them by half their height"
FLOATING = "their z is the centre's, not the bottom's; lower them by half their height"
SWAPPED = "their sizes are swapped, or their yaw is a quarter turn off"


def _other_readings(box: np.ndarray) -> list[tuple[str, list[float]]]:
    """Each mistake, with the box that was meant."""
    x, y, z, *size, yaw = box.tolist()
    yaws = [
        (DEGREES, np.radians(yaw)),
        (DEGREES, np.radians(yaw) - np.pi / 2 if abs(yaw) > 2 * np.pi else yaw),  # KITTI's angle
        ("their yaw is in radians, but their format has degrees", np.degrees(yaw)),
        ("their yaw turns the other way; negate it", -yaw),
    ]
    return [
        *((cause, [x, y, z, *size, other]) for cause, other in yaws),
        (SUNK, [x, y, z + size[2] / 2, *size, yaw]),
        (FLOATING, [x, y, z - size[2] / 2, *size, yaw]),
        *((SWAPPED, [x, y, z, *other, yaw]) for other in list(itertools.permutations(size))[1:]),
    ]


CAUSES = np.array([cause for cause, _ in _other_readings(np.ones(7))])


class BoxFit(NamedTuple):
    is_empty: bool
    held: int  # points above the ground
    votes: np.ndarray  # for each of CAUSES: 1 if mending it fits better, and -1 if it fits worse
    shares: np.ndarray  # for each of CAUSES: the points then held, over the most of any reading


def fit_box(points: np.ndarray, box: np.ndarray) -> BoxFit:
    (x, y, z), height, reach = box[:3], box[5], box[3:6].max() + 1
    near = points[(np.abs(points[:, 0] - x) < reach) & (np.abs(points[:, 1] - y) < reach)]
    near, clearance = near[np.isfinite(near[:, 2])], min(CLEARANCE, height / 4)
    inside = holds(near, box[None], MARGIN)[0]
    is_empty = not (near[inside, 2] > z - height / 2 + clearance).any()
    ground = np.quantile(near[:, 2], 0.1) if len(near) else np.nan
    readings = np.array([box, *(other for _, other in _other_readings(box))])
    counts = holds(near[near[:, 2] > ground + clearance], readings, MARGIN).sum(1)
    own, others = counts[0], counts[1:]
    is_better, is_worse = others > GAIN * own + LEAST_GAIN, own > GAIN * others + LEAST_GAIN
    # Counts miss two mistakes. A round object fits at any yaw, but nobody writes over two turns in
    # radians. And a lidar may see only an object's lower half, but also the ground around it.
    if abs(box[6]) > 4 * np.pi:
        is_better |= ~is_worse & np.isin(CAUSES, DEGREES)
    is_ground = np.abs(near[~inside, 2] - ground) < clearance
    if abs(ground - z) < clearance and is_ground.sum() > max(LEAST_GROUND, len(is_ground) / 2):
        is_better |= ~is_worse & np.isin(CAUSES, SUNK)
    return BoxFit(is_empty, own, is_better.astype(int) - is_worse, others / max(counts.max(), 1))


def box_fault(fits: Sequence[BoxFit]) -> str | None:
    """What is wrong with these boxes as a whole. Some empty ones are usual, as objects hide."""
    if not fits:
        return None
    is_empty, _, votes, shares = map(np.array, zip(*fits))
    better, worse = (votes > 0).sum(0), (votes < 0).sum(0)
    # Swapped sizes do not show on a pedestrian, so the cars among them may decide.
    is_usual = (better > len(fits) / 2) | (better >= max(5, len(fits) / 5))
    is_likely = is_usual & (better > 3 * worse)
    said = f"{is_empty.sum():,} of {len(fits):,} boxes hold no points"
    if is_likely.any():
        best = np.where(is_likely, shares.sum(0), -1).argmax()
        said += f", and {better[best]:,} fit better when read another way"
        return f"{said}. Most likely {CAUSES[best]}"
    advice = "Give them in metres, in the frame of the cloud that has their file's name"
    return f"{said}. {advice}" if is_empty.mean() > 0.5 else None
