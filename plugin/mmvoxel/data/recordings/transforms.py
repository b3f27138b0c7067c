"""A bag's tf tree: how its sensors are mounted, and how they move through the world."""

from __future__ import annotations

import array
import functools
from pathlib import Path
from typing import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from ...errors import InputError
from ...io.bags.messages import Message, frame_of, pose_row, stamp_of
from ...io.geometry import make_pose
from ...io.pose_files import Trajectory
from .frame_poses import in_order

STILL = 1e-6  # a link that never changes by more is fixed, though it may be sent again and again


class Link:
    """The poses of a frame in its parent's, kept compactly."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.parents: set[str] = set()
        self._times, self._rows = array.array("q"), array.array("d")

    def add(self, message: Message, pose: Message) -> None:
        self.parents.add(frame_of(message))
        self._times.append(stamp_of(message))
        self._rows.extend(pose_row(pose))

    @property
    def parent(self) -> str:
        if len(self.parents) > 1:
            raise InputError(
                f"{self.name} has the parents {sorted(self.parents)}; record it with one"
            )
        return min(self.parents)

    @functools.cached_property
    def poses(self) -> np.ndarray:
        rows = np.reshape(self._rows, (-1, 7))
        is_unit = np.abs(np.linalg.norm(rows[:, 3:], axis=1) - 1) < 0.1
        wrong = rows[~(np.isfinite(rows).all(1) & is_unit)].tolist()
        if wrong:
            raise InputError(
                f"{self.name} has the pose {wrong[0]}, which is no place and unit quaternion"
            )
        return make_pose(Rotation.from_quat(rows[:, 3:]).as_matrix(), rows[:, :3])

    @property
    def moves(self) -> bool:
        return bool(np.ptp(np.reshape(self._rows, (-1, 7)), axis=0).max() > STILL)

    @property
    def times(self) -> np.ndarray:
        return np.array(self._times)


class TransformTree:
    def __init__(self, bag: Path) -> None:
        self._bag = bag
        self._links: dict[str, Link] = {}  # by child

    def add(self, message: Message, is_static: bool) -> None:
        for each in message.transforms:
            child = each.child_frame_id.lstrip("/")
            if is_static or child not in self._links:  # as in tf, the last static one holds
                self._links[child] = Link(f"the frame {child!r}")
            self._links[child].add(each, each.transform)

    def fault(self, cause: str) -> InputError:
        links = (
            f"{'/'.join(sorted(link.parents))} -> {child}{' (moves)' if link.moves else ''}"
            for child, link in sorted(self._links.items())
        )
        return InputError(f"{cause}. Its tf has: {', '.join(links) or 'nothing'}")

    def _ancestry(self, frame: str) -> list[str]:
        frames = [frame]
        while frames[-1] in self._links:
            frames.append(self._links[frames[-1]].parent)
            if frames[-1] in frames[:-1]:
                raise self.fault(f"the frame {frames[-1]!r} is its own ancestor")
        return frames

    def _chain(self, frame: str, base: str, remedy: str) -> list[tuple[Link, bool]]:
        """The links from `base` to `frame`, and whether each is walked against its direction."""
        down, up = self._ancestry(frame), self._ancestry(base)
        if down[-1] != up[-1]:
            raise self.fault(f"no tf chain joins {frame!r} to {base!r}; {remedy}")
        backwards = [(self._links[child], True) for child in up if child not in down]
        forwards = [(self._links[child], False) for child in down[::-1] if child not in up]
        return backwards + forwards

    def _compose(self, chain: Sequence[tuple[Link, bool]]) -> Trajectory:
        """It has no times if no link moves. Otherwise it has each link's, where all have a pose."""
        motions = {x: in_order(x.times, x.poses, self._bag) for x, _ in chain if x.moves}
        times = np.unique(np.concatenate([x for x, _ in motions.values()] or [np.zeros(1, int)]))
        for motion in motions.values():
            times = times[motion.covers(times)[0]]
        if not len(times):
            raise self.fault("the links of the chain have no time in common; give them one clock")
        poses = np.eye(4)[None]
        for link, is_backwards in chain:
            step = motions[link].at(times) if link in motions else link.poses[:1]
            poses = poses @ (np.linalg.inv(step) if is_backwards else step)
        return Trajectory(poses, None, times if motions else None)

    def mounting(self, frame: str, base: str, remedy: str) -> np.ndarray:
        """The fixed pose of `frame` in `base`."""
        chain = self._chain(frame, base, remedy)
        if any(link.moves for link, _ in chain):
            raise self.fault(f"{frame!r} moves against {base!r}, but it must be fixed; {remedy}")
        return self._compose(chain).poses[0]

    def trajectory(self, frame: str, world: str) -> Trajectory:
        return self._compose(self._chain(frame, world, "record /tf and /tf_static"))

    def world_of(self, frame: str) -> str | None:
        """`map` if the frame moves in that, or else the highest frame that it moves in."""
        ancestry = self._ancestry(frame)
        moving = [at for at, child in enumerate(ancestry[:-1]) if self._links[child].moves]
        if not moving:
            return None
        return "map" if "map" in ancestry[moving[0] + 1 :] else ancestry[moving[-1] + 1]

    def moves_apart_from(self, frame: str) -> bool:
        """Whether something moves that is not a part of the frame's vehicle, as a wheel is."""
        own = self._ancestry(frame)[-1]
        return any(
            link.moves and (self._ancestry(child)[-1] != own or link.parent == frame)
            for child, link in self._links.items()
        )
