"""A spinning lidar that moves while it turns, among upright walls on a painted ground."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Iterable, NamedTuple

import numpy as np

from mmvoxel.data.trajectory import Motion

PERIOD, REACH = 10**8, 80.0  # in nanoseconds and in metres
ELEVATIONS = np.radians(np.r_[-np.geomspace(28, 3, 24), -2, -1, 0, 1.5, 3, 5, 8, 12])
FIELDS = "x", "y", "z", "intensity", "time", "ring"
Surface = Callable[[np.ndarray], np.ndarray]  # a value at each place, x + iy


class Scene(NamedTuple):
    walls: np.ndarray  # (N, 2): their ends, as x + iy
    tops: np.ndarray  # (N,): their z
    height: Surface
    brightness: Surface


def box(centre: complex, ahead: complex, length: float, width: float) -> np.ndarray:
    """Its four walls."""
    corners = (
        centre
        + ahead * (np.array([1, -1, -1, 1]) * length + [1j, 1j, -1j, -1j] * np.array(width)) / 2
    )
    return np.column_stack([corners, np.roll(corners, 1)])


def _to_walls(start: np.ndarray, ray: np.ndarray, walls: np.ndarray) -> np.ndarray:
    """How many of its own lengths each ray goes until it meets the wall, or infinity."""
    corner, along = walls[..., 0] - start, walls[..., 1] - walls[..., 0]
    across = (ray.conj() * along).imag + 1e-12
    reach, share = (corner.conj() * along).imag / across, (corner.conj() * ray).imag / across
    return np.where((reach > 0) & (share >= 0) & (share <= 1), reach, np.inf)


def sweep(scene: Scene, motion: Motion, stamp: int, steps: int = 900) -> np.ndarray:
    """Records of FIELDS, as the lidar whose `motion` this is measures them from `stamp` on."""
    rng, shares = np.random.default_rng(stamp), np.arange(steps) / steps
    poses = motion.at(stamp + (shares * PERIOD).astype(np.int64))
    flat = np.exp(-2j * np.pi * (shares[:, None] + rng.random() / steps)) * -np.cos(ELEVATIONS)
    own = np.stack(np.broadcast_arrays(flat.real, flat.imag, np.sin(ELEVATIONS)), -1)
    rays = own @ poses[:, :3, :3].swapaxes(1, 2)
    start, level = poses[:, None, :2, 3] @ [1, 1j], poses[:, 2:3, 3]
    heading, rise = rays[..., :2] @ [1, 1j], rays[..., 2]

    def is_under_ground(reach: np.ndarray) -> np.ndarray:
        return level + reach * rise < scene.height(start + reach * heading)

    reach = np.full(rise.shape, 0.0)
    for step in REACH / 2.0 ** np.arange(14):
        reach += np.where(is_under_ground(reach + step), 0, step)
    brightness = scene.brightness(start + reach * heading)
    level_ray = heading[:, np.abs(ELEVATIONS).argmin(), None]
    for nearest in _to_walls(start, level_ray, scene.walls).argsort(1).T[:6, :, None]:
        to_wall = _to_walls(start, heading, scene.walls[nearest]).clip(max=2 * REACH)
        is_hit = (to_wall < reach) & (level + to_wall * rise < scene.tops[nearest])
        reach, brightness = np.where(is_hit, to_wall, reach), np.where(is_hit, 45, brightness)
    xyz = own * (reach + rng.normal(0, 0.02, reach.shape))[..., None]
    intensity = brightness * rng.lognormal(0, 0.2, reach.shape)
    others = np.broadcast_arrays(intensity, shares[:, None] / 10, np.arange(len(ELEVATIONS)))
    points = np.dstack([xyz, *others])[reach < REACH].astype(np.float32)
    return points.view([(name, "f4") for name in FIELDS]).ravel()


def write_bag(path: Path, sweeps: Iterable[tuple[int, np.ndarray]]) -> None:
    """A ROS 1 bag that holds only these clouds, each with its stamp."""
    from rosbags.rosbag1 import Writer
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC)
    new = {name.rpartition("/")[2]: kind for name, kind in store.types.items()}
    new["Time"] = store.types["builtin_interfaces/msg/Time"]
    fields = [new["PointField"](name, 4 * at, 7, 1) for at, name in enumerate(FIELDS)]
    with Writer(path) as bag:
        topic = bag.add_connection("/points", new["PointCloud2"].__msgtype__, typestore=store)
        for stamp, cloud in sweeps:
            header = new["Header"](0, new["Time"](*divmod(stamp, 10**9)), "lidar")
            layout = 1, len(cloud), fields, False, cloud.itemsize, cloud.nbytes
            message = new["PointCloud2"](header, *layout, cloud.view(np.uint8), True)
            bag.write(topic, stamp + PERIOD, store.serialize_ros1(message, topic.msgtype))
