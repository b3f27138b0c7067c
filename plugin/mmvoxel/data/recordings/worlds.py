"""Whether the poses of several recordings can be in one world."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

import numpy as np

from ...errors import InputError
from ...io.pose_files import Trajectory
from ..index import Sample, Sweep
from ..sweeps import OLDEST_SWEEP
from .transforms import is_odometry

FARTHEST_ODOMETRY = 100_000  # in metres. Some receivers call their UTM coordinates `odom`.


class World(NamedTuple):
    """What shows where one recording's poses count from."""

    is_odometry: bool
    starts_at_origin: bool
    first: Sweep
    last: Sweep
    last_speed: float

    def leads_to(self, later: World) -> bool:
        """Whether that takes up the drive where this ends, as the parts of a split bag do."""
        gap = later.first.timestamp - self.last.timestamp
        metres = np.linalg.norm((later.first.pose - self.last.pose)[:3, 3])
        return 0 < gap <= OLDEST_SWEEP and bool(metres <= 0.5 + 1.5 * self.last_speed * gap * 1e-9)


def world_of(trajectory: Trajectory, posed: Sequence[Sample]) -> World:
    start = trajectory.poses[0] if trajectory.body_start is None else trajectory.body_start
    is_near = np.abs(start[:2, 3]).max() < FARTHEST_ODOMETRY
    starts_at_origin = np.abs(start - np.eye(4))[:2, [0, 3]].max() < 0.01
    before, last = (each.frame for each in (posed[-2:][0], posed[-1]))
    metres = np.linalg.norm((last.pose - before.pose)[:3, 3])
    return World(
        bool(is_near and is_odometry(trajectory.world)),
        bool(starts_at_origin and not trajectory.is_geographic),
        posed[0].frame,
        last,
        float(metres / max((last.timestamp - before.timestamp) * 1e-9, 1e-3)),
    )


def check_one_world(worlds: Mapping[Path, World | None]) -> None:
    """For recordings that share a map or a picture."""
    known = {root: world for root, world in worlds.items() if world}
    starts = {
        x: own for x, own in known.items() if not any(y.leads_to(own) for y in known.values())
    }
    local = [root for root, world in starts.items() if world.is_odometry]
    at_origin = [root for root, world in starts.items() if world.starts_at_origin]
    if len(at_origin) > 1:
        first, second, cause = *at_origin[:2], "both start at the origin"
    elif local and len(starts) > 1:
        first, second = local[0], next(root for root in starts if root != local[0])
        cause = "those of the first are odometry, which starts wherever the vehicle was switched on"
    else:
        return
    raise InputError(
        f"the poses of {first} and {second} are in unrelated worlds, as {cause}. Give poses from "
        "a localiser, in one world; or give each recording a map and a picture of its own"
    )
