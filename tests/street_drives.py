"""A short drive among buildings and poles, in which a lidar can find its way."""

import functools

import numpy as np
from benchmarks.ray_casting import PERIOD, Scene, box, sweep

from bag_files import bag_path, pose, writing_bag
from drives import START, vehicle_at
from mmvoxel.data.trajectory import Motion

SPEED = 25.0


def _scene(walls):
    return Scene(
        walls, np.full(len(walls), 7.0), lambda xy: 0 * xy.real, lambda xy: 10 + 0 * xy.real
    )


def _street():
    rng, xs = np.random.default_rng(0), np.arange(-60, 140, 17)
    places = np.concatenate([xs + 22j, xs - 18j]) + rng.uniform(-3, 3, (2 * len(xs), 2)) @ [1, 1j]
    houses = [box(each, np.exp(1j * rng.uniform(0, 3)), 9, 7) for each in places]
    poles = [box(each.real + 5 + 0.5j * each.imag, 1, 0.4, 0.4) for each in places]
    return np.concatenate(houses + poles)


SCENES = {
    "street": _scene(_street()),
    "tunnel": _scene(box(0, np.exp(0.03j), 2000, 12)),
    "elsewhere": _scene(_street() * np.exp(0.6j) + 9),
}
MOUNTINGS = {"level": pose(), "tilted": pose(yaw=2, pitch=0.3), "hanging": pose(pitch=np.pi)}


def true_motion(mounting="level"):
    seconds = np.arange(-10, 400) / 100
    poses = np.array([vehicle_at(each, SPEED) for each in seconds]) @ MOUNTINGS[mounting]
    return Motion(START + (seconds * 1e9).round().astype(int), poses)


@functools.lru_cache(maxsize=None)
def cloud(frame, scene="street", mounting="level"):
    found = sweep(SCENES[scene], true_motion(mounting), START + frame * PERIOD, 600)
    return found.view(np.recarray)


def write_street(folder, clouds, more=lambda bag: None):
    """A bag of the clouds, which are by the number of their frame."""
    with writing_bag(folder) as bag:
        for frame, points in clouds.items():
            bag.cloud("/points", START + frame * PERIOD, "lidar", points)
        more(bag)
    return bag_path(folder, "ros1")


def misses(frames):
    """How far each frame is from its true place, with the first at the origin."""
    posed = frames.posed()
    true = true_motion().at(np.array([each.frame.timestamp for each in posed]))
    true = np.linalg.inv(true[0]) @ true
    found = np.array([each.frame.pose for each in posed])
    return np.linalg.norm((np.linalg.inv(found[0]) @ found - true)[:, :3, 3], axis=1)
