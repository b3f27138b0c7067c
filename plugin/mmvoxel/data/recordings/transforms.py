"""A bag's tf tree: how its sensors are mounted, and how they move through the world."""

from __future__ import annotations

import array
import functools
from pathlib import Path
from typing import Iterable, Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from ...errors import InputError, blaming
from ...io.bags.messages import Message, frame_of, pose_row, stamp_of
from ...io.geometry import make_pose
from ...io.pose_files import Trajectory
from ...progress import warn_unused
from ..trajectory import Motion
from .frame_poses import in_order

STILL = 1e-6  # a link that never changes by more is fixed, though it may be sent again and again
ROUNDED = 1e-3  # two senders of one static link may differ by so much


class Link:
    """The poses of a frame in its parent's, kept compactly."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_static = False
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
    def _is_sound(self) -> np.ndarray:
        """A sender that has not started up gives NaN, or a quaternion of zeros."""
        rows = np.reshape(self._rows, (-1, 7))
        return np.isfinite(rows).all(1) & (np.abs(np.linalg.norm(rows[:, 3:], axis=1) - 1) < 0.1)

    @functools.cached_property
    def _poses(self) -> np.ndarray:
        rows = np.reshape(self._rows, (-1, 7))[self._is_sound]
        if not len(rows):
            return np.zeros((0, 4, 4))
        return make_pose(Rotation.from_quat(rows[:, 3:]).as_matrix(), rows[:, :3])

    @property
    def moves(self) -> bool:
        changes = np.abs(self._poses - self._poses[:1]).max(initial=0)
        return bool(changes > (ROUNDED if self.is_static else STILL))

    @property
    def times(self) -> np.ndarray:
        return np.array(self._times)

    def motion(self, bag: Path) -> Motion:
        """Of a fixed link, it has one pose."""
        times = self.times
        if not self._is_sound.any():
            raise InputError(
                f"{self.name} has the pose {self._rows[:7].tolist()}, which is no place and unit "
                "quaternion"
            )
        unsound = [f"{each * 1e-9:.6f} s" for each in times[~self._is_sound]]
        warn_unused(f"{bag}: {self.name}", "poses that are not valid are dropped", unsound)
        if not self.moves:
            return Motion(times[:1], self._poses[:1])
        if self.is_static:
            raise InputError(
                f"{self.name} is on /tf_static, but has several poses in {self.parent!r}, so it "
                "has two senders; keep one sender's poses"
            )
        with blaming(f"{self.name}, in {self.parent!r}"):
            return in_order(times[self._is_sound], self._poses, bag)

    @property
    def travels(self) -> bool:
        """Further than a wheel does on its spring."""
        return bool(np.abs(self._poses - self._poses[:1])[:, :3, 3].max(initial=0) > 0.5)


def is_odometry(frame: str) -> bool:
    """Whether it is named as the worlds are that begin wherever the vehicle was switched on."""
    return "odom" in frame.lower() or frame.endswith("camera_init")


def _speed(motion: Motion) -> float:
    steps = np.linalg.norm(np.diff(motion.poses[:, :3, 3], axis=0), axis=1)
    return float(np.median(steps / np.diff(motion.times)))


class TransformTree:
    def __init__(self, bag: Path) -> None:
        self._bag = bag
        self._links: dict[str, Link] = {}  # by child

    def add(self, message: Message, is_static: bool) -> None:
        for each in message.transforms:
            child = each.child_frame_id.lstrip("/")
            if child not in self._links:
                self._links[child] = Link(f"the frame {child!r}")
            self._links[child].add(each, each.transform)
            self._links[child].is_static |= is_static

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

    def _compose(self, chain: Sequence[tuple[Link, bool]], world: str = "") -> Trajectory:
        """It has no times if no link moves. Otherwise it has each link's, where all have a pose.

        As in REP 105, one link carries the vehicle's travel, and those above it correct its drift.
        """
        motions = [link.motion(self._bag) for link, _ in chain]
        moving = [at for at, motion in enumerate(motions) if len(motion.times) > 1]
        times = np.unique(
            np.concatenate([motions[at].times for at in moving] or [np.zeros(1, int)])
        )
        for at in moving:
            times = times[motions[at].covers(times)[0]]
        if not len(times):
            raise self.fault("the links of the chain have no time in common; give them one clock")
        named = [at for at in moving if is_odometry(chain[at][0].parent) and not chain[at][1]]
        travel = max(named or moving, key=lambda at: _speed(motions[at]), default=0)
        correction, smooth = np.eye(4)[None], np.eye(4)[None]
        body_start = np.eye(4)
        for at, (motion, (_, is_backwards)) in enumerate(zip(motions, chain)):
            if at < travel:  # a correction holds until the next, and is not reached gradually
                step = motion.poses[(motion.times.searchsorted(times, "right") - 1).clip(min=0)]
            else:
                step = motion.at(times)
            step = np.linalg.inv(step) if is_backwards else step
            if at < travel:
                correction = correction @ step
            else:
                smooth = smooth @ step
            if at == travel:
                body_start = correction[0] @ smooth[0]
        is_corrected = bool(moving) and moving[0] < travel
        return Trajectory(
            correction @ smooth,
            times=times if moving else None,
            world=world,
            smooth=smooth if is_corrected else None,
            body_start=body_start,
        )

    def mounting(self, frame: str, base: str, remedy: str) -> np.ndarray:
        """The fixed pose of `frame` in `base`."""
        chain = self._chain(frame, base, remedy)
        if any(link.moves for link, _ in chain):
            raise self.fault(f"{frame!r} moves against {base!r}, but it must be fixed; {remedy}")
        return self._compose(chain).poses[0]

    def trajectory(self, frame: str, world: str) -> Trajectory:
        return self._compose(self._chain(frame, world, "record /tf and /tf_static"), world)

    def trajectory_of(self, topic: Link, in_map: bool) -> Trajectory:
        """Of a topic of poses. `in_map` puts them into the frame `map`, if tf leads there."""
        world = "map" if in_map and "map" in self._ancestry(topic.parent) else topic.parent
        above = [] if world == topic.parent else self._chain(topic.parent, world, "")
        found = self._compose([*above, (topic, False)], world)
        if found.times is None:  # the vehicle is parked
            times = np.unique(topic.times)
            return found._replace(poses=found.poses.repeat(len(times), 0), times=times)
        return found

    def world_of(self, frame: str) -> str | None:
        """`map` if the frame moves in that, or else the highest frame that it moves in."""
        ancestry = self._ancestry(frame)
        moving = [at for at, child in enumerate(ancestry[:-1]) if self._links[child].moves]
        if not moving:
            return None
        return "map" if "map" in ancestry[moving[0] + 1 :] else ancestry[moving[-1] + 1]

    def has_travel_in(self, frame: str, topics: Iterable[Link]) -> bool:
        """Whether a link or a topic of poses goes somewhere in the frame."""
        travelling = (each for each in (*self._links.values(), *topics) if each.travels)
        return any(frame in self._ancestry(each.parent) for each in travelling)

    def moves_apart_from(self, frame: str) -> bool:
        """Whether something moves that is not a part of the frame's vehicle, as a wheel is."""
        own = self._ancestry(frame)[-1]
        return any(x.moves and self._ancestry(child)[-1] != own for child, x in self._links.items())
