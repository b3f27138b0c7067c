"""Holds frames against the record of what a model trained on, and refuses a plain misfit."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Callable, Optional, Sequence

import numpy as np

from ..data.index import Sample
from ..data.preparation import Preparation
from ..data.sweeps import SweepReader, has_no_return, intensity_levels, spread, within
from ..errors import InputError
from .diagnosis import MIN_POINTS, Problem, diagnose, wrong_tilt

# The kinds of problem that stop a command, unless the config's `ignore_mismatch` names them.
REFUSED = (
    *("columns", "units", "frame", "axes", "range", "intensity"),
    *("polylines", "boxes", "poses", "camera", "ground", "lidars", "motion", "tilt", "flags"),
)
CHECKED_FRAMES = 8
# Rain dims the road and signs brighten the top, but neither moves every level by this factor.
OTHER_SCALE = 3.0
OTHER_TILT = 2.0  # in degrees
Comparison = Callable[[Preparation, Preparation], Optional[Problem]]


def refuse(name: str, problem: Problem | None, ignored: Sequence[str]) -> None:
    if problem and problem.kind in REFUSED and problem.kind not in ignored:
        raise InputError(
            f"{name}: {problem.message} If the input is right as it is, set "
            f"ignore_mismatch={[*ignored, problem.kind]}."
        )


def refuse_usual(found: Sequence[tuple[str, Problem | None]], ignored: Sequence[str]) -> None:
    """Of frames by name. One odd frame may be a tunnel or a bridge, but most of them are not."""
    counts = Counter(problem.kind for _, problem in found if problem)
    for name, problem in found:
        if problem and 2 * counts[problem.kind] > len(found) - counts["empty"]:
            refuse(name, problem, ignored)


def _tilt(preparation: Preparation) -> float:
    turn = np.eye(4) if preparation.levelling is None else preparation.levelling
    return float(np.degrees(np.arccos(min(turn[2, 2], 1))))


def _other_frame(trained: Preparation, found: Preparation) -> Problem | None:
    tilt = max(_tilt(trained), _tilt(found))
    if (trained.levelling is None) == (found.levelling is None) or tilt < OTHER_TILT:
        return None
    if found.levelling is None:
        cause = "Its clouds are as the lidar gave them, but the model's were levelled"
        remedy = "Run `mmvoxel create-data` again"
    else:
        cause = "Its clouds are levelled, but the model's were as its lidar gave them"
        remedy = "Use the index that trained it, or fine-tune with --load-from"
    return Problem("tilt", f"{cause}, which differs by {tilt:.0f} degrees. {remedy}.")


def _other_lidars(trained: Preparation, found: Preparation) -> Problem | None:
    wanted, given = ([x.name or "one lidar" for x in each.lidars] for each in (trained, found))
    if not (wanted and given):
        return None
    has_other_first = wanted[0] != given[0] and wanted[0] in given
    if len(wanted) == len(given) and not has_other_first:
        return None
    return Problem(
        "lidars",
        f"It has {', '.join(given)}, but the model trained on {', '.join(wanted)}. Give it those, "
        "in that order; for a bag, by --lidar-topics.",
    )


def _other_columns(trained: Preparation, found: Preparation) -> Problem | None:
    wanted, given = (list(each.reader.get("columns") or ()) for each in (trained, found))
    if not (trained.lidars and found.lidars and wanted) or wanted == given:
        return None
    return Problem(
        "columns",
        f"It was made of {given or 'the default columns'}, but the model's data of {wanted}. Run "
        "`mmvoxel create-data` again, with the same --columns.",
    )


def _other_files(trained: Preparation, found: Preparation) -> Problem | None:
    """A record has only the names of the files that flags gave."""
    for flag in ("sensor_to_vehicle", "rig"):
        if flag in trained.flags and flag not in found.flags:
            given = f"--{flag.replace('_', '-')} {trained.flags[flag]}"
            return Problem("flags", f"The model's data was read with {given}; give that too.")
    return None


def _other_motion(trained: Preparation, found: Preparation) -> Problem | None:
    if not (trained.deskewed and found.deskewed is False):
        return None
    return Problem(
        "motion",
        "The vehicle's motion is still in its clouds, but was taken out of the model's. That needs "
        "the points' times, and poses with times.",
    )


@dataclass(frozen=True)
class ExpectedInput:
    preparation: Preparation
    intensity_scale: float  # in training
    ignored: Sequence[str]

    def _check(self, name: str, found: Preparation | None, *more: Comparison) -> None:
        for misfit in (_other_frame, _other_lidars, _other_motion, *more):
            refuse(name, misfit(self.preparation, found or Preparation()), self.ignored)

    def check_recording(self, name: str, found: Preparation | None) -> None:
        self._check(name, found, _other_files)

    def check_dataset(self, name: str, found: Preparation | None) -> None:
        """Its columns were chosen when it was made, and no flag says that others are meant."""
        self._check(name, found, _other_columns)

    def other_intensity(self, cloud: np.ndarray, scale: float) -> Problem | None:
        """`scale` is the one that will be applied to this cloud."""
        levels = intensity_levels(cloud, MIN_POINTS if cloud.shape[1] > 3 else 1)
        if self.preparation.intensity is None or levels is None:
            return None
        found = np.multiply(levels, scale)
        trained = np.multiply(self.preparation.intensity, self.intensity_scale)
        if trained[-1] and not trained[-2]:  # so few points have one that a frame may have none
            return None
        is_used = (found != 0) | (trained != 0)
        too_high, too_low = found > OTHER_SCALE * trained, trained > OTHER_SCALE * found
        if not is_used.any() or not (too_high[is_used].all() or too_low[is_used].all()):
            return None
        usual = f"the model's stayed within {self.preparation.intensity[-1]:.4g}"
        if not levels[-1]:
            message = f"It has no intensities, but {usual}. Give them as the fourth column."
        else:
            message = (
                f"99% of its intensities stay within {levels[-1]:.4g}, but {usual}. If they are "
                "another field, choose the right one with --columns. If the lidar has another "
                f"scale, set dataset.intensity_scale={trained[-1] / levels[-1]:.3g} and "
                "ignore_mismatch=['intensity_scale']."
            )
        return Problem("intensity", message)

    def _other_shape(self, cloud: np.ndarray, box: Sequence[float]) -> Problem | None:
        problem = diagnose(cloud, box)
        if problem or self.preparation.levelling is None:
            return problem
        return wrong_tilt(cloud)

    def check_clouds(
        self,
        samples: Sequence[Sample],
        reader: SweepReader,
        box: Sequence[float],
        has_fitted: bool = False,
    ) -> bool:
        """Looks at some of the samples, and returns whether any of them has a sound shape.

        If earlier clouds `has_fitted`, an odd shape is the scene's, unless nothing is in range.
        """
        shapes, intensities = [], []
        for sample in spread(samples, CHECKED_FRAMES):
            name, cloud = reader.name_of(sample), reader.read(sample.frame)
            returned = cloud[np.isfinite(cloud[:, 0]) & ~has_no_return(cloud)]
            is_in_range = within(returned, box[:3], box[3:]).any()
            if len(returned) >= MIN_POINTS:  # or the lidar is blocked, and shows nothing
                is_trusted = has_fitted and is_in_range
                shapes.append((name, None if is_trusted else self._other_shape(cloud, box)))
            if is_in_range:
                intensities.append((name, self.other_intensity(cloud, reader.intensity_scale)))
        refuse_usual(shapes, self.ignored)
        refuse_usual(intensities, self.ignored)
        return any(problem is None for _, problem in shapes)
