"""Names the likely cause when a cloud, its range and its polylines do not fit together.

The thresholds suit a lidar on a vehicle. docs/own-data.md lists them.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np
import torch

from ..data.ground import MAPTR_GROUND_Z, ground_plane, measure_ground
from ..data.polylines import resample, with_dims
from ..data.sweeps import chosen_rows, has_no_return, intensity_levels
from ..ops.notices import describe_empty_cloud

SAMPLED_POINTS = 20_000
MIN_POINTS = 500  # fewer do not show the shape of a scene
USUAL_REACH = (2.0, 300.0)  # in metres, of the nearest nine tenths of the points
UNITS = {"centimetres": 0.01, "millimetres": 0.001, "kilometres": 1000.0}
FOOT = 0.3048
POLYLINE_CELL = 2.0
MAX_TILT = 8.0  # in degrees, of the road against a level frame
GROUND_TOLERANCE = 0.5  # in metres. MapTR's own height for nuScenes is a quarter too high.


class Problem(NamedTuple):
    kind: str  # one of those in docs/own-data.md
    message: str


def percentiles(values: np.ndarray, percents: Sequence[int]) -> np.ndarray:
    """Along the last axis. numpy sorts with vectors, and so faster than it partitions."""
    return np.sort(values)[..., np.multiply(percents, values.shape[-1] - 1) // 100]


class _Scene:
    """A cloud's shape, in figures that stray points do not move."""

    def __init__(self, xyz: np.ndarray, box: Sequence[float] | None) -> None:
        self.xyz = xyz[:: 1 + len(xyz) // SAMPLED_POINTS].astype(np.float64).clip(-1e30, 1e30)
        self.box = None if box is None else np.reshape(box, (2, 3))
        low, self.centre, high = percentiles(self.xyz.T, [10, 50, 90]).T
        self.spread = high - low
        distances = np.linalg.norm(self.xyz - self.centre, axis=1)
        self.middle, self.reach = percentiles(distances, [50, 90])
        self.ground = low[2]
        self.share = self.share_of(self.xyz)

    def share_of(self, points: np.ndarray) -> float:
        """How much of them is in range. With no range, all."""
        if self.box is None:
            return 1.0
        low, high = self.box[:, : points.shape[1]]
        return float(((points >= low) & (points < high)).all(1).mean())


def _wrong_units(scene: _Scene) -> Problem | None:
    is_tiny = 0 < scene.reach < 0.2 and scene.box is not None and np.ptp(scene.box[:, 0]) > 10
    if scene.reach > USUAL_REACH[1] or is_tiny:
        unit = min(UNITS, key=lambda name: abs(np.log(scene.reach * UNITS[name] / 25)))
        return Problem(
            "units",
            f"The points reach {scene.reach:,.4g} from their middle, where a lidar's reach tens of "
            f"metres. They look like {unit}; multiply x, y and z by {UNITS[unit]:g}.",
        )
    # Feet put the ground, or most of the scene, about three times too far away.
    is_stretched = scene.middle > 15 and scene.reach > 40
    is_low_or_wide = -9 < scene.ground < -4.5 or (scene.middle > 45 and scene.share < 0.25)
    may_be_feet = is_stretched and is_low_or_wide
    if may_be_feet and scene.share_of(scene.xyz * FOOT) >= min(2 * scene.share, 1):
        return Problem(
            "units",
            f"The points reach {scene.reach:.0f} from their middle, with the ground at z = "
            f"{scene.ground:.1f}. They look like feet; multiply x, y and z by {FOOT}.",
        )
    return None


def _wrong_vertical(scene: _Scene) -> Problem | None:
    flattest = int(scene.spread.argmin())
    if scene.spread[2] < max(8, 2 * scene.spread[flattest]):
        return None
    extents = ", ".join(f"{axis} {size:.1f}" for axis, size in zip("xyz", scene.spread))
    return Problem(
        "axes",
        f"The cloud is flat along {'xyz'[flattest]} and not z (it spreads over {extents} m), so "
        "its axes are swapped, as in a camera's frame. Reorder them so that z is up, for example "
        f"with --columns {'z y x' if flattest == 0 else 'x z y'} (or their positions), and check "
        "z's sign.",
    )


def _offset(scene: _Scene) -> Problem | None:
    offset, recentred = np.hypot(*scene.centre[:2]), scene.xyz - [*scene.centre[:2], 0]
    is_far = offset > 50 + 2 * scene.reach and (scene.box is None or scene.share < 0.1)
    is_aside = offset > 2 * scene.middle and scene.share < 0.2 * scene.share_of(recentred)
    if is_far or is_aside:
        centre = ", ".join(f"{value:,.0f}" for value in scene.centre)
        return Problem(
            "frame",
            f"The points lie around ({centre}), and not around the sensor, so they are in a world "
            "or offset frame. Move each cloud into its own frame, by the inverse of its pose.",
        )
    low, high = (-50, 50) if scene.box is None else scene.box[:, 2]
    lifted = scene.xyz - [0, 0, scene.ground - low - 0.25 * (high - low)]
    is_missed = scene.box is None or scene.share < 0.7 * scene.share_of(lifted)
    if is_missed and not low <= scene.ground < high:
        return Problem(
            "frame",
            f"The ground is at z = {scene.ground:,.1f}, outside {low:g} to {high:g}, so the frame "
            "is offset in z. Shift z, or move the range's z to cover the ground.",
        )
    return None


def _wrong_heading(scene: _Scene) -> Problem | None:
    """This shows only where both the cloud and the range are lopsided."""
    x, y, z = scene.xyz.T
    turns = {"swapping x and y": (y, x, z), "negating x": (-x, y, z), "negating y": (x, -y, z)}
    shares = {name: scene.share_of(np.array(axes).T) for name, axes in turns.items()}
    best = max(shares, key=shares.__getitem__)
    if shares[best] < max(1.7 * scene.share, scene.share + 0.35):
        return None
    return Problem(
        "axes",
        f"{scene.share:.0%} of the points are in range, and {best} would make that "
        f"{shares[best]:.0%}. The axes look swapped; give the points and the range one frame.",
    )


def _covered_share(spots: np.ndarray, xyz: np.ndarray) -> float:
    """How many of the spots have a point in their cell or in one next to it."""

    def cells(points: np.ndarray) -> np.ndarray:
        return np.floor(points[:, :2].clip(-1e8, 1e8) / POLYLINE_CELL) @ [1, 1j]

    around = np.add.outer(np.arange(-1, 2), 1j * np.arange(-1, 2)).ravel()
    return float(np.isin(cells(spots), np.add.outer(np.unique(cells(xyz)), around)).mean())


def _missed_polylines(scene: _Scene, lines: Sequence[np.ndarray]) -> Problem | None:
    spots = resample([with_dims(line, 3) for line in lines], 30).reshape(-1, 3)
    xy, covered = spots[:, :2], _covered_share(spots, scene.xyz)
    inside, height = scene.share_of(xy), np.median(spots[:, 2]) - scene.ground
    if covered < 0.2 or inside == 0:
        centre = ", ".join(f"{value:,.0f}" for value in np.median(xy, axis=0))
        cause = (
            f"only {covered:.0%} of their length has points near it and {inside:.0%} is in range. "
            f"They lie around ({centre}) and span {np.ptp(xy, axis=0).max():,.4g}"
        )
    elif inside < 0.75 and scene.share_of(xy[:, ::-1]) > 0.98:
        cause = f"{inside:.0%} of their length is in range, and all would be with x and y swapped"
    elif abs(height) > 5 and all(line.shape[1] == 3 for line in lines):
        cause = f"they lie {abs(height):,.1f} m {'above' if height > 0 else 'below'} the ground"
    else:
        return None
    return Problem(
        "polylines",
        f"The polylines miss the cloud: {cause}. Give them in metres, in the frame of the points; "
        "with a map, check that each pose leads from the sensor to the map.",
    )


def too_many_lines(lines: int, queries: int | None) -> Problem | None:
    if queries is None or lines <= queries:
        return None
    return Problem(
        "queries",
        f"It has {lines} polylines in range, but the head has {queries} queries, which caps its "
        f"recall at {queries / lines:.0%}. Raise model.head.instances, or train on fewer classes.",
    )


def wrong_intensity(points: np.ndarray, scale: float) -> Problem | None:
    *_, most = intensity_levels(points) or [0]
    top = next((each for each in (1, 255) if most <= each), most)  # of their scale
    is_faint, is_huge = top * scale < 0.5, most * scale > 1000
    if len(points) < MIN_POINTS or not (most > 0 and (is_faint or is_huge)):
        return None
    return Problem(
        "intensity",
        f"Its intensities reach {most:.4g}, which intensity_scale={scale:.4g} makes "
        f"{most * scale:.4g}: {'too faint to learn paint from' if is_faint else 'far too large'}. "
        "Set dataset.intensity_scale='auto' before you train.",
    )


def wrong_tilt(points: np.ndarray) -> Problem | None:
    """For a cloud that has been levelled."""
    xyz = points[np.isfinite(points[:, :3]).all(1) & ~has_no_return(points), :3]
    planes = (ground_plane(xyz, np.array([0.0, 0.0, up])) for up in (1, -1))
    plane = next((each for each in planes if each is not None), None)
    tilt = 0 if plane is None else np.degrees(np.arccos(plane[2].clip(-1, 1)))
    if tilt < MAX_TILT:
        return None
    return Problem(
        "tilt",
        f"Levelled as the model's data was, its ground is tilted by {tilt:.0f} degrees. Give it as "
        "that lidar measured it. For a lidar with another tilt, give a recording with poses.",
    )


def wrong_ground(points: np.ndarray, ground_z: float | None) -> Problem | None:
    """For polylines with no z, which the image masks put at `ground_z`."""
    found = measure_ground(points)
    if found is None and ground_z is None:
        cause = f"no points show the ground, so its image masks put them at z = {MAPTR_GROUND_Z}"
        remedy = "the ground's z"
    elif found is not None and ground_z is not None and abs(found - ground_z) > GROUND_TOLERANCE:
        cause = f"its image masks put them at z = {ground_z:g}, but the ground is at {found:.1f}"
        remedy = "that, or to None to measure it in each frame"
    else:
        return None
    return Problem(
        "ground",
        f"Its polylines have no z, and {cause}. Set model.camera_encoder.ground_z to {remedy}.",
    )


def diagnose(
    points: np.ndarray, box: Sequence[float] | None, polylines: Sequence[np.ndarray] = ()
) -> Problem | None:
    """The first cause that fits, since one fault makes the later checks misfire."""
    points = np.asfortranarray(points)  # in which numpy reduces a row's few values far faster
    no_return = has_no_return(points)
    xyz = chosen_rows(points[:, :3], np.isfinite(points[:, :3]).all(1) & ~no_return)
    if not len(xyz) and no_return.any():
        return Problem("empty", "Its points are all at (0, 0, 0): no beam returned. Remove it.")
    if not len(xyz):
        cause = (
            f"None of its {len(points):,} points is finite" if len(points) else "It has no points"
        )
        return Problem("empty", f"{cause}; remove this frame, or save it again.")
    if not np.isfinite(points[:, :4]).all(1).any():
        return Problem(
            "columns",
            "No point has a finite intensity, so training would drop them all. Choose another "
            "column with --columns, or only x, y and z.",
        )
    scene = _Scene(xyz, box)
    is_outside = scene.box is not None and not scene.share_of(xyz)
    if len(xyz) >= MIN_POINTS or is_outside:
        for check in (_wrong_units, _wrong_vertical, _offset, _wrong_heading):
            problem = check(scene)
            if problem:
                return problem
    if box is not None and is_outside:
        description = describe_empty_cloud(torch.from_numpy(points[~no_return]), box)
        return Problem("range", f"No point is in range: {description}. Make the range cover them.")
    if len(polylines) and len(xyz) >= MIN_POINTS:
        return _missed_polylines(scene, polylines)
    return None
