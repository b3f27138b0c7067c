"""The frames that `predict` wrote: their lines in the world, and what each of them saw."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from ..data.index import Sweep
from ..data.recordings.worlds import World, check_one_world
from ..errors import InputError
from ..io.files import read_json
from ..io.geometry import as_polyline, as_pose
from ..io.projection import Projection
from ..progress import progress, warn_unused
from .world_lines import in_world

CELL = 1.0, 1.0, 0.5  # of x, y and yaw. One frame counts in each, so that a wait is one vote.


def tree_of(places: np.ndarray) -> cKDTree:
    return cKDTree(np.column_stack([places.real, places.imag]), balanced_tree=False)


def _world(first: list[Any], last: list[Any], **rest: Any) -> World:
    start, end = (Sweep("", time, np.array(pose)) for time, pose in (first, last))
    return World(first=start, last=end, **rest)


class Drive:
    """A place or a direction is the complex number x + iy. `projection` places poses in metres."""

    def __init__(self, folder: Path, projection: Projection) -> None:
        self.found: dict[str, list[tuple[np.ndarray, float, int]]] = {}  # line, score and frame
        self._views: dict[tuple[float, ...], tuple[complex, complex, complex]] = {}
        worlds, settings, unplaced = {}, [], []
        for path in progress(sorted(folder.rglob("*.json")), "Reading"):
            frame = read_json(path)
            try:
                if "range" not in frame:
                    unplaced.append(path.name)
                    continue
                self._add(frame)
                worlds.update(frame.get("world", {}))
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{path} is no frame of a map model: {error}") from None
            settings.append(frame.get("projection"))
        if not settings:
            remedy = "run `predict` with --odometry" if unplaced else "give `predict`'s --out-dir"
            raise InputError(f"{folder} has no frame with a pose; {remedy}")
        if any(x != settings[0] for x in settings) or (settings[0] and projection.is_given):
            raise InputError(f"{folder} would have two origins; give all frames one, in `predict`")
        check_one_world({Path(name): _world(**each) for name, each in worlds.items()})
        warn_unused(folder, "these files have no pose that fits a map, and are left out", unplaced)
        self.projection = Projection(**settings[0]) if settings[0] else projection
        self._centres, self._headings, self._corners = map(np.array, zip(*self._views.values()))

    def _add(self, frame: dict[str, Any]) -> None:
        pose, (low, high) = as_pose(frame["pose"]), np.reshape(frame["range"], (2, 2)) @ [1, 1j]
        yaw = np.arctan2(pose[1, 0], pose[0, 0])
        cell = tuple(np.round(np.divide([*pose[:2, 3], yaw], CELL)))
        if cell not in self._views:
            for each in frame["vectors"]:
                line = in_world(as_polyline(each["pts"], "polyline"), pose)
                entry = line, float(each["confidence_level"]), len(self._views)
                self.found.setdefault(each["cls_name"], []).append(entry)
            centre = complex(*pose[:2, 3]) + np.exp(1j * yaw) * (low + high) / 2
            self._views[cell] = centre, np.exp(1j * yaw), (high - low) / 2

    def weights(self, frames: np.ndarray | int, places: np.ndarray) -> np.ndarray:
        """A frame counts fully at the centre of its range, and not at its edges."""
        own = (places - self._centres[frames]) / self._headings[frames]
        x, y = own.real / self._corners[frames].real, own.imag / self._corners[frames].imag
        return (1 - x**2).clip(min=0) * (1 - y**2).clip(min=0)

    def seen(self, places: np.ndarray) -> np.ndarray:
        """The weight of all frames at each place."""
        tree, total = tree_of(places), np.zeros(len(places))
        for frame, (centre, corner) in enumerate(zip(self._centres, self._corners)):
            near = np.array(tree.query_ball_point([centre.real, centre.imag], abs(corner)), int)
            total[near] += self.weights(frame, places[near])
        return total
