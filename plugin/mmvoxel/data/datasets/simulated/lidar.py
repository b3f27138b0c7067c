"""A spinning lidar, cast into a simulated street."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw

from ...boxes import holds
from ...shapes import parts, vertices
from .streets import Street

SENSOR_HEIGHT, KERB_HEIGHT, MAX_DISTANCE = 1.9, 0.15, 40.0
RINGS, STEPS = 32, 600
CAR_SIZE = np.array([4.4, 1.8, 1.5])
LABEL_SIZE = CAR_SIZE + np.array([0.1, 0.1, 0.05])  # with room for the lidar's noise
MIN_CAR_POINTS = 5
PIXELS_A_METRE = 16
PICTURE_SIDE = int(2 * MAX_DISTANCE * PIXELS_A_METRE)
PAVEMENT, ASPHALT, PAINT, CAR = range(4)
REFLECTIVITY = np.array([[22, 40], [6, 16], [70, 130], [5, 90]])  # least and most, by material


class Ground:
    """The material at each spot, from a picture of the street."""

    def __init__(self, street: Street) -> None:
        picture = Image.new("L", (PICTURE_SIDE, PICTURE_SIDE), PAVEMENT)
        shapes = [(vertices(part.exterior), ASPHALT) for part in parts(street.asphalt, "Polygon")]
        pen = ImageDraw.Draw(picture)
        for corners, material in shapes + [(corners, PAINT) for corners in street.paint]:
            pen.polygon(self._pixels(corners).ravel().tolist(), fill=material)
        self.materials = np.asarray(picture)

    @staticmethod
    def _pixels(xy: np.ndarray) -> np.ndarray:
        return (xy + MAX_DISTANCE) * PIXELS_A_METRE

    @classmethod
    def places(cls, xy: np.ndarray) -> np.ndarray:
        """Where each spot is in the flattened picture."""
        column, row = cls._pixels(xy).astype(np.int64).clip(0, PICTURE_SIDE - 1).T
        return row * PICTURE_SIDE + column

    def at(self, xy: np.ndarray) -> np.ndarray:
        return self.materials.take(self.places(xy))


def _rays(rng: np.random.Generator) -> np.ndarray:
    # Like a real sensor's, the rings crowd towards the horizon.
    elevation = -np.arctan(SENSOR_HEIGHT / np.geomspace(3.5, 30, RINGS) / rng.uniform(0.97, 1.03))
    azimuth = (np.arange(STEPS)[:, None] + rng.random(RINGS)) * (2 * np.pi / STEPS)
    flat = np.cos(elevation)
    components = np.broadcast_arrays(
        flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)
    )
    return np.stack(components).reshape(3, -1).T  # by columns, on which numpy is faster


def _hit_ground(ground: Ground, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Steps each ray down from kerb height, so that it ends on pavement, a kerb's face or road."""
    distance = SENSOR_HEIGHT / -rays[:, 2]
    material = ground.at(rays[:, :2] * distance[:, None])
    for height in np.linspace(0, KERB_HEIGHT, 4)[1:]:
        nearer = (SENSOR_HEIGHT - height) / -rays[:, 2]
        blocked = ground.at(rays[:, :2] * nearer[:, None]) == PAVEMENT
        distance[blocked], material[blocked] = nearer[blocked], PAVEMENT
    return distance, material


def hit_car(rays: np.ndarray, centre: np.ndarray, heading: float, height: float) -> np.ndarray:
    """The distance at which each ray from (0, 0, height) enters the car's box, or infinity."""
    turn = np.exp(-1j * heading)
    flat, sensor = (rays[:, 0] + 1j * rays[:, 1]) * turn, -complex(*centre) * turn
    starts = (sensor.real, sensor.imag, height - CAR_SIZE[2] / 2)
    enter, leave = np.zeros(len(rays)), np.full(len(rays), np.inf)
    for start, step, half in zip(starts, (flat.real, flat.imag, rays[:, 2]), CAR_SIZE / 2):
        one, other = (-half - start) / step, (half - start) / step
        enter = np.maximum(enter, np.minimum(one, other))
        leave = np.minimum(leave, np.maximum(one, other))
    return np.where(enter < leave, enter, np.inf)


def scan(street: Street, ground: Ground, rng: np.random.Generator) -> np.ndarray:
    """(N, 4): x, y, z and an intensity from 0 to 255."""
    rays = _rays(rng)
    distance, material = _hit_ground(ground, rays)
    for centre, heading in street.cars:
        to_car = hit_car(rays, centre, heading, SENSOR_HEIGHT)
        material[to_car < distance] = CAR
        distance = np.minimum(distance, to_car)
    distance += rng.normal(0, 0.02, len(rays))
    intensity = rng.uniform(*REFLECTIVITY.T)[material] * rng.lognormal(0, 0.25, len(rays))
    xyz = rays * distance[:, None] + [0, 0, SENSOR_HEIGHT]
    returned = rng.random(len(rays)) > 0.05
    return np.vstack([xyz.T, intensity.clip(0, 255).round()]).T[returned]


def seen_cars(street: Street, points: np.ndarray) -> np.ndarray:
    """(N, 7): the boxes of the cars that the cloud shows."""
    rows = [[*centre, LABEL_SIZE[2] / 2, *LABEL_SIZE, heading] for centre, heading in street.cars]
    boxes = np.reshape(rows, (-1, 7))
    return boxes[holds(points[points[:, 2] > 2 * KERB_HEIGHT], boxes).sum(1) >= MIN_CAR_POINTS]
