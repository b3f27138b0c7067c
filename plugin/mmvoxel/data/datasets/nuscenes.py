"""nuScenes, read through its devkit."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from ...errors import InputError, MissingFileError, MissingPackageError
from ...io.calibration import make_camera
from ...io.geometry import make_pose
from ...progress import map_jobs, warn, warn_unused
from ..index import Sample, Sweep, write_index
from ..shapes import EDGE_MARGIN, Patch, ShapeSet, outline, planar, range_box

try:
    from nuscenes import NuScenes
    from nuscenes.map_expansion.map_api import NuScenesMap
    from nuscenes.utils.splits import create_splits_scenes
except ModuleNotFoundError as error:
    raise MissingPackageError(
        f"converting nuScenes needs its devkit ({error}); run: pip install nuscenes-devkit. It "
        "may have its own environment, as it pins numpy."
    ) from None

# By version, the devkit's name for each split.
SPLITS = {
    "v1.0-trainval": {"train": "train", "val": "val"},
    "v1.0-mini": {"train": "mini_train", "val": "mini_val"},
    "v1.0-test": {"test": "test"},
}
MAP_RANGE = (-15.0, -30.0, 15.0, 30.0)
READER = {"load_dim": 5, "dtype": "float32"}
LISTED_SWEEPS = 10
CAMERAS = ("FRONT", "FRONT_RIGHT", "FRONT_LEFT", "BACK", "BACK_LEFT", "BACK_RIGHT")


class CityMap:
    """MapTRv2's three classes, from one location's map expansion."""

    def __init__(self, root: Path, location: str) -> None:
        path = root / "maps/expansion" / f"{location}.json"
        if not path.is_file():
            raise MissingFileError(f"there is no {path}; unpack the map expansion into maps/")
        source = NuScenesMap(str(root), location)

        def polygons(records: Sequence[Mapping[str, Any]]) -> ShapeSet:
            shapes = (source.extract_polygon(record["polygon_token"]) for record in records)
            return ShapeSet(polygon for polygon in shapes if polygon.is_valid)

        dividers = source.road_divider + source.lane_divider
        self.dividers = ShapeSet(source.extract_line(record["line_token"]) for record in dividers)
        self.crossings = polygons(source.ped_crossing)
        self.roads = polygons(source.road_segment + source.lane)

    def polylines(
        self, pose: np.ndarray, map_range: Sequence[float]
    ) -> dict[str, list[np.ndarray]]:
        patch = Patch(planar(pose), map_range)
        crossings, roads = (
            patch.polygons(each.near(patch)) for each in (self.crossings, self.roads)
        )
        return {
            "divider": patch.lines(self.dividers.near(patch)),
            "ped_crossing": outline(crossings, range_box(map_range, EDGE_MARGIN)),
            "boundary": outline(roads, range_box(map_range, -EDGE_MARGIN)),
        }


_city_map = functools.lru_cache(maxsize=4)(CityMap)


def _extract(job: tuple[str, np.ndarray], root: Path, map_range: Sequence[float]) -> Any:
    location, pose = job
    return _city_map(root, location).polylines(pose, map_range)


def _poses(database: NuScenes, record: Mapping[str, Any]) -> list[np.ndarray]:
    """From the vehicle to the world at a record's time, and from its sensor to the vehicle."""
    tables = ("ego_pose", "calibrated_sensor")
    rows = (database.get(table, record[f"{table}_token"]) for table in tables)
    return [make_pose(row["rotation"], row["translation"]) for row in rows]


def _add_cameras(database: NuScenes, sample: Sample, tokens: dict[str, str]) -> None:
    sample.lidar_to_ego = _poses(database, database.get("sample_data", tokens["LIDAR_TOP"]))[1]
    cameras = []
    for name in filter(tokens.get, (f"CAM_{side}" for side in CAMERAS)):
        record = database.get("sample_data", tokens[name])
        ego_to_world, mounting = _poses(database, record)
        sensor = database.get("calibrated_sensor", record["calibrated_sensor_token"])
        lens = {
            "intrinsics": sensor.get("camera_intrinsic"),
            "size": [record.get("width"), record.get("height")],
        }
        try:
            camera = make_camera(name, mounting, lens)
        except InputError as error:  # a dataset of lidar alone may have filled them with anything
            warn(f"{name} is left out: {error}")
            continue
        camera.image = record["filename"]
        camera.camera_to_lidar = np.linalg.inv(sample.frame.pose) @ ego_to_world @ mounting
        cameras.append(camera)
    sample.cameras = cameras


def _sweeps_up_to(database: NuScenes, token: str) -> list[Sweep]:
    """A key frame's sweep, then the earlier ones."""
    sweeps: list[Sweep] = []
    while token and len(sweeps) <= LISTED_SWEEPS:
        record = database.get("sample_data", token)
        ego_to_world, lidar_to_ego = _poses(database, record)
        pose = ego_to_world @ lidar_to_ego
        sweeps.append(Sweep(record["filename"], record["timestamp"] * 1000, pose))
        token = record["prev"]
    return sweeps


def _key_frames(database: NuScenes, root: Path, scenes: set[str]) -> list[tuple[str, Sample]]:
    """Locations and samples, without polylines, of the frames that have been downloaded."""
    frames, absent = [], []
    for record in sorted(database.sample, key=lambda each: each["timestamp"]):
        scene = database.get("scene", record["scene_token"])
        if scene["name"] in scenes:
            frame, *earlier = _sweeps_up_to(database, record["data"]["LIDAR_TOP"])
            if (root / frame.points).is_file():
                location = database.get("log", scene["log_token"])["location"]
                sample = Sample(record["token"], frame, {}, earlier)
                _add_cameras(database, sample, record["data"])
                frames.append((location, sample))
            else:
                absent.append(frame.points)
    warn_unused(root, "these key frames are left out, as their files are not there", absent)
    return frames


def _scenes_by_split(database: NuScenes, version: str) -> dict[str, set[str]]:
    """Users keep their own recordings in this format too, under names that no split has."""
    official, names = create_splits_scenes(), [scene["name"] for scene in database.scene]
    splits = {split: {*official[name]} & {*names} for split, name in SPLITS[version].items()}
    others = sorted(set(names).difference(*splits.values()))
    if others and any(splits.values()):
        print(f"{len(others):,} scenes are in no official split, and go to other.jsonl")
        return {**splits, "other": set(others)}
    if others:
        in_train = max(1, len(others) - max(1, round(len(others) / 5)))
        print(f"No scene is in an official split: {in_train:,} go to train, and any others to val")
        return {"train": set(others[:in_train]), "val": set(others[in_train:])}
    return splits


def convert(
    root: Path,
    out: Path,
    map_range: Sequence[float] | None = None,
    version: str | None = None,
    workers: int | None = None,
) -> list[Path]:
    """Writes an index for each split of one version, and returns their paths."""
    map_range, versions = map_range or MAP_RANGE, [version] if version else list(SPLITS)
    present = [each for each in versions if (root / each).is_dir()]
    if not present:
        raise InputError(f"{root} has no {' or '.join(versions)}; pass the folder that holds it")
    try:
        database = NuScenes(present[0], str(root), verbose=False)
    except (AssertionError, KeyError, ValueError) as error:
        raise InputError(f"the devkit cannot read {root / present[0]}: {error!r}") from None
    written = []
    for split, scenes in _scenes_by_split(database, present[0]).items():
        frames = _key_frames(database, root, scenes)
        if not frames:
            continue
        jobs = [(location, sample.frame.pose) for location, sample in frames]
        extract = functools.partial(_extract, root=root, map_range=map_range)
        for (_, sample), polylines in zip(frames, map_jobs(extract, jobs, workers, split)):
            sample.polylines = polylines
        path, samples = out / f"{split}.jsonl", [sample for _, sample in frames]
        write_index(path, samples, source="nuscenes", root=root, map_range=map_range, reader=READER)
        written.append(path)
    if not written:
        raise InputError(
            f"{root} has no lidar files of {present[0]}; unpack samples/LIDAR_TOP there"
        )
    return written
