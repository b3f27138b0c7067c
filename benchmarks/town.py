"""A winding street of any length, with junctions, a fork and crossings, and drives along it.

    python -m benchmarks.town FOLDER

writes a recording of 360 m for each direction, and their true map.
"""

from __future__ import annotations

import dataclasses
import json
import sys
from pathlib import Path
from typing import Any, Sequence

import numpy as np
from shapely.affinity import affine_transform
from shapely.geometry import Point, Polygon
from shapely.ops import unary_union

from mmvoxel.data.datasets.custom.class_choice import ByClass
from mmvoxel.data.datasets.custom.world_map import cut_map
from mmvoxel.data.datasets.simulated import MAP_RANGE
from mmvoxel.data.datasets.simulated.lidar import MAX_DISTANCE, Ground, scan
from mmvoxel.data.datasets.simulated.streets import ROAD_REACH, Road, Street
from mmvoxel.data.polylines import DIRECTED_CLASSES, resample, transform, with_dims
from mmvoxel.data.shapes import parts, vertices
from mmvoxel.io.geometry import make_pose

BLOCK = 70.0  # metres between side streets


class WindingRoad(Road):
    """Its tightest bends have a radius of 70 m."""

    def __init__(self, length: float, lanes: int = 3) -> None:
        super().__init__(np.zeros(2), 0.0, 0.0, lanes, 3.4)
        self._along = np.arange(-2 * ROAD_REACH, length + 2 * ROAD_REACH, 0.25)
        self._middle = np.cumsum(0.25 * np.exp(1j * self.heading_at(self._along)))
        self._middle -= np.interp(0, self._along, self._middle)

    def heading_at(self, along: float | np.ndarray) -> Any:
        return 0.5 * np.sin(along / 35)

    def at(self, along: float | np.ndarray, left: float | np.ndarray) -> np.ndarray:
        aside = left * 1j * np.exp(1j * self.heading_at(along))
        point = np.interp(along, self._along, self._middle) + aside
        return np.stack([point.real, point.imag], axis=-1)

    def pose(self, along: float, direction: int) -> np.ndarray:
        """In the rightmost lane."""
        turn = np.exp(1j * self.heading_at(along)) * direction
        rotation = [[turn.real, -turn.imag, 0], [turn.imag, turn.real, 0], [0, 0, 1]]
        return make_pose(rotation, [*self.at(along, -direction * self.lane_width), 0])


def make_town(length: float, seed: int = 0) -> tuple[WindingRoad, Street]:
    rng, main = np.random.default_rng(seed), WindingRoad(length)
    street, start = Street(Polygon()), -ROAD_REACH
    surfaces = [main.strip(start, length + ROAD_REACH, -main.half_width, main.half_width)]
    for number, where in enumerate(np.arange(BLOCK / 2, length, BLOCK)):
        is_fork = number % 4 == 2
        angle, gap = (0.9, 13.0) if is_fork else (np.pi / 2 + rng.uniform(-0.2, 0.2), 7.5)
        side = Road(main.at(where, 0.0), main.heading_at(where) + angle, 0.0, 2, 3.5)
        street.furnish(rng, main, where - 7.5, start, 0.7)
        start = where + gap
        for arm in [(-1, 1), (-1,), (1,), (-1, 1)][number % 4]:
            surfaces.append(side.strip(0, arm * ROAD_REACH, -side.half_width, side.half_width))
            street.furnish(rng, side, arm * (gap + 0.5), arm * ROAD_REACH, 0)
    street.furnish(rng, main, start, length + ROAD_REACH, 0.7)
    roads = unary_union([Polygon(each) for each in surfaces])
    street.asphalt = roads.buffer(3, 4).buffer(-3, 4).simplify(0.03)
    return main, street


def true_map(street: Street) -> ByClass:
    return {
        "divider": [vertices(line) for line in street.dividers],
        "ped_crossing": [vertices(area.exterior) for area in street.crossings],
        "boundary": [vertices(area.exterior) for area in parts(street.asphalt, "Polygon")],
    }


def write_noisy_frames(
    folder: Path, by_class: ByClass, poses: Sequence[np.ndarray], noise: float = 0.3, **more: Any
) -> None:
    """As a model might predict them: each line is off by `noise`, one in ten is missed, and each
    frame has a stray one. `more` goes into every file."""
    rng, dims = np.random.default_rng(0), next(iter(by_class.values()))[0].shape[1]
    folder.mkdir(parents=True, exist_ok=True)
    for number, cut in enumerate(cut_map(by_class, np.array(poses), MAP_RANGE)):
        found = [(name, x) for name in cut for x in cut[name] if rng.random() > 0.1]
        stray = with_dims(rng.uniform(MAP_RANGE[:2], MAP_RANGE[2:], (2, 2)), dims)
        vectors = []
        for name, line in [*found, (next(iter(by_class)), stray)]:
            points = resample([line], 20)[0]
            points += rng.normal(0, noise, dims) + rng.normal(0, noise / 3, points.shape)
            turn = 1 if name in DIRECTED_CLASSES else rng.choice([-1, 1])
            score = rng.uniform(0.6, 1)
            vectors.append(
                {"pts": points[::turn].tolist(), "cls_name": name, "confidence_level": score}
            )
        frame = {"vectors": vectors, "pose": poses[number].tolist(), "range": MAP_RANGE, **more}
        (folder / f"{number:06d}.json").write_text(json.dumps(frame))


def cloud_at(street: Street, pose: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    to_own, here = np.linalg.inv(pose), pose[:2, 3]
    asphalt = street.asphalt.intersection(Point(here).buffer(MAX_DISTANCE))
    own = dataclasses.replace(
        street,
        asphalt=affine_transform(asphalt, [*to_own[:2, :2].flat, *to_own[:2, 3]]),
        paint=[transform(corners, to_own) for corners in street.paint],
        cars=[
            (transform(centre[None], to_own)[0], heading - np.arctan2(pose[1, 0], pose[0, 0]))
            for centre, heading in street.cars
            if 3 < np.hypot(*centre - here) < MAX_DISTANCE  # the vehicle drives through none
        ],
    )
    return scan(own, Ground(own), rng).astype(np.float32)


def write_town(folder: Path, length: float = 360, seed: int = 0) -> None:
    """A sweep every 1.5 m, at 10 Hz."""
    main, street = make_town(length, seed)
    rng = np.random.default_rng(seed)
    for name, direction in (("there", 1), ("back", -1)):
        (folder / name / "points").mkdir(parents=True, exist_ok=True)
        rows = ["name,timestamp,x,y,yaw"]
        for number, along in enumerate(np.arange(0, length, 1.5)[::direction]):
            pose = main.pose(along, direction)
            np.save(folder / name / f"points/{number:04d}.npy", cloud_at(street, pose, rng))
            yaw = np.arctan2(pose[1, 0], pose[0, 0])
            rows.append(f"{number:04d},{number / 10},{pose[0, 3]},{pose[1, 3]},{yaw}")
        (folder / name / "poses.csv").write_text("\n".join(rows))
    lines = {name: [x.tolist() for x in own] for name, own in true_map(street).items()}
    (folder / "map.geojson").write_text(json.dumps(lines))


if __name__ == "__main__":
    write_town(Path(sys.argv[1]))
