"""Four cameras on a mast, looking down into a simulated street."""

from __future__ import annotations

import functools

import numpy as np
from PIL import Image

from ....io.calibration import Camera
from ....io.geometry import make_pose
from .lidar import MAX_DISTANCE, Ground, hit_car
from .streets import Street

HEADINGS = {"front": 0, "left": 90, "back": 180, "right": -90}  # degrees
WIDTH, HEIGHT, FOCAL_LENGTH = 208, 64, 100.0  # pixels
MAST_HEIGHT, PITCH = 2.8, np.radians(21)
SUBPIXELS = 2  # along each side, so that far paint fades and does not flicker
# RGB of the pavement, the asphalt, the paint, and what lies beyond the street's picture.
COLOURS = np.array([[150, 145, 130], [70, 70, 75], [235, 235, 225], [110, 140, 120]])
BEYOND = len(COLOURS) - 1
CAR_RADIUS = 2.5


def rig() -> list[Camera]:
    intrinsics = np.diag([FOCAL_LENGTH, FOCAL_LENGTH, 1])
    intrinsics[:2, 2] = (WIDTH - 1) / 2, (HEIGHT - 1) / 2
    cameras = []
    for name, degrees in HEADINGS.items():
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        right = np.array([sin, -cos, 0])
        ahead = np.array([cos * np.cos(PITCH), sin * np.cos(PITCH), -np.sin(PITCH)])
        turn = np.column_stack([right, np.cross(ahead, right), ahead])
        cameras.append(
            Camera(name, intrinsics, make_pose(turn, [0, 0, MAST_HEIGHT]), (WIDTH, HEIGHT))
        )
    return cameras


@functools.lru_cache(maxsize=None)
def _sight() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each subpixel of the rig: its ray, its place on the ground, and if that is too far."""
    v, u = (
        np.indices((HEIGHT * SUBPIXELS, WIDTH * SUBPIXELS)).reshape(2, -1) + 0.5
    ) / SUBPIXELS - 0.5
    pixels = np.column_stack([u, v, np.ones_like(u)])
    rays = np.concatenate(
        [
            np.einsum("ij,nj->ni", x.camera_to_ego[:3, :3] @ np.linalg.inv(x.intrinsics), pixels)
            for x in rig()
        ]
    )
    xy = rays[:, :2] * (MAST_HEIGHT / np.maximum(-rays[:, 2:], 1e-6))
    return rays, Ground.places(xy), np.abs(xy).max(1) >= MAX_DISTANCE


@functools.lru_cache(maxsize=None)
def _by_azimuth() -> tuple[np.ndarray, np.ndarray]:
    """The rays' sorted azimuths and their numbers, over three turns, so that no wedge wraps."""
    rays = _sight()[0]
    azimuths = np.arctan2(rays[:, 1], rays[:, 0])
    order = azimuths.argsort()
    return np.add.outer([-2 * np.pi, 0, 2 * np.pi], azimuths[order]).ravel(), np.tile(order, 3)


def _rays_towards(car: np.ndarray) -> np.ndarray:
    azimuths, numbers = _by_azimuth()
    middle, half = np.arctan2(car[1], car[0]), np.arctan2(CAR_RADIUS, np.hypot(*car) - CAR_RADIUS)
    return numbers[slice(*azimuths.searchsorted([middle - half, middle + half]))]


def render(street: Street, ground: Ground, rng: np.random.Generator) -> list[Image.Image]:
    """An image for each camera of the rig. The light and the colours vary between scenes."""
    rays, places, is_beyond = _sight()
    materials = np.where(is_beyond, np.uint8(BEYOND), ground.materials.take(places))
    cars = sorted(street.cars, key=lambda car: -np.hypot(*car[0]))  # the nearest is drawn last
    for number, (centre, heading) in enumerate(cars):
        near = _rays_towards(centre)
        hits = np.isfinite(hit_car(rays.take(near, 0), centre, heading, MAST_HEIGHT))
        materials[near[hits]] = len(COLOURS) + number
    palette = np.vstack(
        [COLOURS + rng.normal(0, 8, COLOURS.shape), rng.uniform(20, 220, (len(cars), 3))]
    )
    palette = (palette * rng.uniform(0.7, 1.1)).clip(0, 255).astype(np.uint8)
    fine = Image.fromarray(materials.reshape(-1, WIDTH * SUBPIXELS))
    fine.putpalette(palette.tobytes())
    pixels = np.asarray(fine.convert("RGB").reduce(SUBPIXELS))
    noisy = (pixels + rng.integers(-5, 6, pixels.shape, np.int16)).clip(0, 255).astype(np.uint8)
    return [Image.fromarray(each) for each in np.split(noisy, len(HEADINGS))]
