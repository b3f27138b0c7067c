"""A quick look at the training samples, before a run starts."""

from __future__ import annotations

import warnings
from typing import Sequence

from .. import distributed
from ..data.sweeps import describe_no_sweeps, spread
from ..diagnostics.diagnosis import too_many_lines
from ..diagnostics.expected_input import refuse_usual
from ..diagnostics.inspection import Inspector, spread_positions
from ..errors import InputError

CHECKED_SAMPLES = 8
COUNTED_SAMPLES = 300  # whose polylines are counted, which reads no point file


def _check_images(inspector: Inspector, positions: list[int]) -> None:
    images = [
        each.image for at in positions for each in inspector.samples[at].cameras if each.image
    ]
    if not any((inspector.reader.root / each).exists() for each in images):
        example = f", such as {inspector.reader.root / images[0]}" if images else ""
        raise InputError(
            f"none of the {len(positions)} samples checked in {inspector.name} has an image"
            f"{example}; add the images and their calibration, and run `mmvoxel create-data` again"
        )


def _check_queries(inspector: Inspector) -> None:
    positions = spread_positions(len(inspector.samples), COUNTED_SAMPLES)
    queries = inspector.queries
    counts = [inspector.count_lines(inspector.samples[at]) for at in positions]
    problem = too_many_lines(max(counts), queries)
    if problem and queries and distributed.rank() == 0:
        warnings.warn(
            f"{sum(count > queries for count in counts)} of the {len(counts)} samples checked hold "
            f"more polylines than the head has queries. Take the fullest: {problem.message}",
            stacklevel=3,
        )


def _check_sweeps(inspector: Inspector) -> None:
    """Or prediction would merge sweeps, which the model has never seen."""
    reader = inspector.reader
    merges = reader.sweeps and reader.use_lidar and not reader.pad_empty_sweeps
    if merges and not any(each.sweeps for each in spread(inspector.samples, COUNTED_SAMPLES)):
        raise InputError(describe_no_sweeps(reader.sweeps, inspector.name))


def check_samples(inspector: Inspector, needs_points: bool, ignored: Sequence[str]) -> None:
    """Stops at a fault that most of a few samples have, and warns of their other faults."""
    positions = spread_positions(len(inspector.samples), CHECKED_SAMPLES)
    findings = [inspector.inspect(at) for at in positions]
    bad = [(each.file, each.problem) for each in findings if each.problem]
    unreadable = [(file, problem) for file, problem in bad if problem.kind == "file"]
    advice = "For every sample, run: mmvoxel inspect CONFIG"
    if unreadable:
        raise InputError(f"{unreadable[0][0]}: {unreadable[0][1].message}")
    if inspector.use_cameras:
        _check_images(inspector, positions)
    if needs_points and not any(each.in_range for each in findings):
        # An empty frame does not tell why the others miss the range.
        file, problem = min(
            bad, key=lambda each: each[1].kind == "empty", default=(inspector.name, None)
        )
        raise InputError(
            f"none of the {len(findings)} samples checked has a point in range. {file}: "
            f"{problem.message if problem else ''} {advice}"
        )
    _check_sweeps(inspector)
    refuse_usual([(each.file, each.problem) for each in findings], ignored)
    _check_queries(inspector)
    # The dataset itself warns of each empty frame and each missing image.
    said_elsewhere = ("empty", "range", "image", "queries")
    faults = [(file, problem) for file, problem in bad if problem.kind not in said_elsewhere]
    one_of_each = {problem.kind: (file, problem) for file, problem in reversed(faults)}
    if distributed.rank() == 0:
        for file, problem in one_of_each.values():
            warnings.warn(f"{file}: {problem.message} {advice}", stacklevel=2)
