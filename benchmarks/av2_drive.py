"""Simulates a bag with only clouds, along the real trajectory and map of an Argoverse 2 log.

    python -m benchmarks.av2_drive LOG OUT [--score]

It writes drive.bag, and the truth as poses.csv and map.geojson, in the world of `--odometry`.
The buildings, poles and parked vans are made up.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pyarrow import feather
from scipy import ndimage
from scipy.spatial.transform import Rotation
from shapely.geometry import LineString, Point, Polygon
from shapely.ops import unary_union

from mmvoxel.data.datasets.av2.log_map import LogMap, _along_paint
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.data.shapes import parts, vertices
from mmvoxel.data.trajectory import Motion
from mmvoxel.io.geometry import make_pose

from .ray_casting import PERIOD, REACH, Scene, box, sweep, write_bag

MOUNTING = make_pose(np.eye(3), [1.35, 0, 1.64])  # that of Argoverse 2's upper lidar
PIXEL, KERB, MAPPED = 0.05, 0.12, 45  # in metres


def _motion(log: Path) -> Motion:
    table = feather.read_table(log / "city_SE3_egovehicle.feather").to_pydict()
    turns = Rotation.from_quat(np.transpose([table[f"q{axis}"] for axis in "xyzw"])).as_matrix()
    poses = make_pose(turns, np.transpose([table[f"t{axis}_m"] for axis in "xyz"])) @ MOUNTING
    times = np.array(table["timestamp_ns"])
    is_kept = np.append(True, np.diff(times) > 10**6)
    return Motion(times[is_kept], poses[is_kept])


def _roadside(road: Polygon, route: LineString) -> list[tuple[np.ndarray, float]]:
    """Boxes beside the road, each with its height."""
    rng, found = np.random.default_rng(0), []
    for setback, spacing, size in (
        (0.8, 13, (0.3, 0.3, 7)),
        (3, 29, (5, 2, 2)),
        (12, 19, (13, 9, 9)),
    ):
        for edge in parts(road.buffer(setback).boundary, "LineString"):
            for along in np.arange(0, edge.length - 1, spacing):
                along += rng.uniform(0, spacing / 3)
                here, ahead = (complex(*edge.interpolate(along + x).coords[0][:2]) for x in (0, -1))
                length, width, height = size * rng.uniform(0.7, 1.2, 3)
                walls = box(here, np.exp(1j * np.angle(ahead - here)), length, width)
                outline = Polygon([(each.real, each.imag) for each in walls[:, 0]])
                if route.distance(Point(here.real, here.imag)) < REACH and outline.disjoint(road):
                    found.append((walls, height))
    return found


def _scene(log: Path, route: LineString) -> tuple[Scene, dict[str, list[LineString]]]:
    """Also gives the lines of each class."""
    log_map = LogMap(json.loads(next(log.glob("map/log_map_*.json")).read_bytes()), "paint")
    road = unary_union(log_map.drivable)
    lines = {
        "divider": _along_paint({lane["id"]: lane for lane, _ in log_map.lanes}),
        "ped_crossing": [LineString(each.exterior) for each in log_map.crossings],
        "boundary": parts(road.boundary, "LineString"),
    }
    corner = np.array(route.bounds[:2]) - REACH
    size = ((route.bounds[2:] - corner + REACH) / PIXEL).astype(int)

    def pixels(shapes: list[LineString]) -> list[np.ndarray]:
        return [((vertices(each)[:, :2] - corner) / PIXEL).astype(np.int32) for each in shapes]

    picture = np.full(size[::-1], 30, np.uint8)
    cv2.fillPoly(picture, pixels(lines["boundary"]), (10,))
    is_pavement = picture == 30
    for crossing in pixels(lines["ped_crossing"]):
        cv2.fillPoly(picture, [crossing], (60,))
    cv2.polylines(picture, pixels(lines["divider"]), False, (100,), 3)

    heights = np.load(next(log.glob("map/*ground_height*.npy"))).astype(float)
    nearest = ndimage.distance_transform_edt(np.isnan(heights), None, False, True)
    heights = ndimage.gaussian_filter(heights[tuple(nearest)], 8)
    grid = json.loads(next(log.glob("map/*Sim2_city.json")).read_bytes())

    def look_up(image: np.ndarray, places: np.ndarray) -> np.ndarray:
        found = (places - complex(*corner)) / PIXEL
        return ndimage.map_coordinates(image, [found.imag - 0.5, found.real - 0.5], order=0)

    def height(places: np.ndarray) -> np.ndarray:
        cells = (places + complex(*grid["t"])) * grid["s"]
        ground = ndimage.map_coordinates(heights, [cells.imag, cells.real], None, 1, "nearest")
        return ground + KERB * look_up(is_pavement.view(np.uint8), places)

    boxes = _roadside(road, route)
    walls = np.concatenate([own for own, _ in boxes])
    tops = height(walls[:, 0]) + np.repeat([tall for _, tall in boxes], 4)
    return Scene(walls, tops, height, lambda places: look_up(picture, places)), lines


def write_drive(log: Path, out: Path) -> None:
    motion = _motion(log)
    stamps = np.arange(motion.times[0], motion.times[-1] - PERIOD, PERIOD)
    route, poses = LineString(motion.poses[::10, :2, 3]), motion.at(stamps)
    scene, lines = _scene(log, route)
    out.mkdir(parents=True)
    write_bag(out / "drive.bag", ((x, sweep(scene, motion, x)) for x in stamps.tolist()))
    to_world = np.linalg.inv(poses[0])
    rows = ["timestamp_ns,x,y,z,qx,qy,qz,qw"]
    for stamp, pose in zip(stamps, to_world @ poses):
        numbers = stamp, *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()
        rows.append(",".join(map(str, numbers)))
    (out / "poses.csv").write_text("\n".join(rows))
    features = []
    for name, own in lines.items():
        for line in (x for each in own for x in parts(each & route.buffer(MAPPED), "LineString")):
            xy = vertices(line)[:, :2]
            xyz = np.column_stack([xy, scene.height(xy @ [1, 1j])])
            placed = (xyz @ to_world[:3, :3].T + to_world[:3, 3]).round(3).tolist()
            geometry = {"type": "LineString", "coordinates": placed}
            features.append(
                {"type": "Feature", "properties": {"class": name}, "geometry": geometry}
            )
    (out / "map.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )


def score(out: Path) -> str:
    """The error of `--odometry`, with nothing aligned but the first pose."""
    choices: list[dict[str, Any]] = [{"odometry": True}, {"poses": out / "poses.csv"}]
    found, true = (
        np.array([each.frame.pose for each in frames_in(out / "drive.bag", **flags).posed()])
        for flags in choices
    )
    misses = np.linalg.norm((found - true)[:, :3, 3], axis=1)
    steps = [(np.linalg.inv(each[:-1]) @ each[1:])[:, :3, 3] for each in (found, true)]
    turns = Rotation.from_matrix(found[:, :3, :3].swapaxes(1, 2) @ true[:, :3, :3]).magnitude()
    return (
        f"{len(true)} frames over {np.linalg.norm(steps[1], axis=1).sum():.0f} m: off by "
        f"{misses.mean():.3f} m on average, and at most {misses.max():.3f} m and "
        f"{np.degrees(turns.max()):.2f} degrees; a step by "
        f"{np.linalg.norm(steps[0] - steps[1], axis=1).mean():.3f} m on average"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--score", action="store_true", help="also print the error of --odometry")
    args = parser.parse_args()
    write_drive(args.log, args.out)
    if args.score:
        print(score(args.out))
