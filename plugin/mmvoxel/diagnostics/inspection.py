"""Measures and diagnoses samples, for `mmvoxel inspect` and for the check before training."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

import numpy as np
import torch

from .. import ops
from ..data.box_faults import box_fault, fit_box
from ..data.index import Sample
from ..data.polylines import clip_all, label_lines
from ..data.sweeps import SweepReader, chosen_rows, has_no_return
from ..data.trajectory import pose_fault
from ..io.points.raw import LayoutError, PointLayoutWarning
from .camera_faults import diagnose_cameras
from .diagnosis import Problem, diagnose, too_many_lines, wrong_ground, wrong_intensity

SPARE_VOXELS = 1.1
KEPT_VOXEL_SHARE = 0.95  # of the voxels keep all their points, at the suggested cap


@dataclass
class Finding:
    """One sample's figures. Those that need a range or a grid are None without one."""

    file: str
    problem: Problem | None = None
    points: int = 0
    cameras: int = 0
    not_finite: int = 0
    no_return: int = 0
    polylines: int | None = None
    boxes: int | None = None  # None if it is not labelled
    empty_boxes: list[str] = field(default_factory=list)
    extent: list[float] | None = None  # laid out as a range is
    intensity: list[float] | None = None  # the least and the most
    in_range: int | None = None
    voxels: int | None = None
    over_max_voxels: int | None = None
    over_max_num_points: int | None = None
    usual_voxel_points: int | None = None

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "problem": self.problem and self.problem._asdict()}


@dataclass
class Inspector:
    """Reads, voxelizes and diagnoses the samples of one dataset."""

    name: str
    samples: Sequence[Sample]  # each may fail on access
    reader: SweepReader
    point_cloud_range: Sequence[float] | None = None
    voxel_size: Sequence[float] | None = None
    max_num_points: int | None = None
    max_voxels: int | None = None
    classes: Sequence[str] = ()
    box_classes: Sequence[str] = ()
    use_cameras: bool = False
    queries: int | None = None  # of the head, which predicts one polyline with each
    reads_intensity: bool = False
    trains_image_masks: bool = False
    ground_z: float | None = None  # of those masks

    def count_lines(self, sample: Sample) -> int:
        """As training has them, cut to the range."""
        lines, box = label_lines(sample.polylines, self.classes), self.point_cloud_range
        return len((lines if box is None else clip_all(lines, box, self.classes)).lines)

    def inspect(self, position: int) -> Finding:
        finding = Finding(f"{self.name}, sample {position}")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", PointLayoutWarning)
                sample = self.samples[position]
                finding.file = self.reader.name_of(sample)
                frame = np.asfortranarray(self.reader.read(sample.frame))  # for quicker masks
                merged = self.reader.merge(sample, frame) if self.reader.sweeps else frame
        except (ValueError, OSError) as error:
            message = str(error).replace(f"{finding.file}: ", "")
            kind = "columns" if isinstance(error, LayoutError) else "file"
            finding.problem = Problem(kind, message)
            return finding
        lines = label_lines(sample.polylines, self.classes).lines
        misread = [str(each.message) for each in caught if each.category is PointLayoutWarning]
        if misread:
            finding.problem = Problem("columns", misread[0].replace(f"{finding.file} is", "It is"))
        elif self.reader.use_lidar and sample.frame.points:
            finding.problem = diagnose(frame, self.point_cloud_range, lines)
        if self.use_cameras:
            finding.cameras = len(sample.cameras)
            finding.problem = finding.problem or diagnose_cameras(sample, self.reader.root)
        if self.classes:
            finding.polylines = self.count_lines(sample)
            finding.problem = finding.problem or too_many_lines(finding.polylines, self.queries)
        if self.box_classes and sample.boxes is not None:
            self._check_boxes(finding, sample.boxes, frame)
        fault = pose_fault([*reversed(sample.sweeps), sample.frame])
        if fault and not finding.problem:
            finding.problem = Problem("poses", f"Its earlier sweeps cannot be merged: {fault}.")
        if self.reads_intensity:
            finding.problem = finding.problem or wrong_intensity(frame, self.reader.intensity_scale)
        if self.trains_image_masks and any(line.shape[1] == 2 for line in lines):
            finding.problem = finding.problem or wrong_ground(frame, self.ground_z)
        no_return = has_no_return(frame)
        frame = chosen_rows(frame, ~no_return)
        _describe_values(finding, frame)
        returned = np.ascontiguousarray(merged if self.reader.sweeps else frame)
        finding.no_return = int(no_return.sum())
        finding.points = len(returned) + finding.no_return
        self._count_voxels(finding, torch.from_numpy(returned))
        return finding

    def _check_boxes(self, finding: Finding, boxes: Mapping[str, Any], points: np.ndarray) -> None:
        named = [(name, box) for name in self.box_classes for box in boxes.get(name, ())]
        fits = [fit_box(points, box) for _, box in named]
        finding.boxes, fault = len(fits), box_fault(fits)
        for name, (x, y, z, *_) in (each for each, fit in zip(named, fits) if fit.is_empty):
            finding.empty_boxes.append(f"{name} at ({x:.1f}, {y:.1f}, {z:.1f})")
        if fault and not finding.problem:
            finding.problem = Problem("boxes", f"{fault}.")

    def _count_voxels(self, finding: Finding, points: torch.Tensor) -> None:
        box = self.point_cloud_range
        if box is None:
            return
        grid = ops.VoxelGrid(self.voxel_size or np.subtract(box[3:], box[:3]).tolist(), box)
        dropped = ops.count_dropped(points, grid, self.max_num_points, self.max_voxels)
        finding.in_range = len(points) - dropped.out_of_range
        if self.voxel_size:
            counts = ops.assign_voxels(points, grid).counts.numpy()
            finding.voxels = len(counts)
            finding.over_max_voxels = dropped.over_max_voxels
            finding.over_max_num_points = dropped.over_max_num_points
            finding.usual_voxel_points = (
                math.ceil(np.quantile(counts, KEPT_VOXEL_SHARE)) if len(counts) else 0
            )


def _describe_values(finding: Finding, points: np.ndarray) -> None:
    finite = chosen_rows(points, np.isfinite(points).all(1))
    finding.not_finite = len(points) - len(finite)
    if len(finite):
        low, high = finite[:, :4].min(0).tolist(), finite[:, :4].max(0).tolist()
        finding.extent = low[:3] + high[:3]
        finding.intensity = low[3:] + high[3:] or None


def summarize(inspector: Inspector, findings: Sequence[Finding]) -> dict[str, Any]:
    """Totals over the samples, and the settings that would fit them."""

    def known(name: str) -> list[Any]:
        return [getattr(each, name) for each in findings if getattr(each, name) is not None]

    totals = (
        "points",
        "not_finite",
        "no_return",
        "in_range",
        "voxels",
        "over_max_voxels",
        "over_max_num_points",
    )
    summary: dict[str, Any] = {name: sum(known(name)) if known(name) else None for name in totals}
    for name, half in (("extent", 3), ("intensity", 1)):
        spans = np.array(known(name)).reshape(-1, 2 * half)
        summary[name] = (
            [*spans.min(0)[:half].tolist(), *spans.max(0)[half:].tolist()] if len(spans) else None
        )
    suggested: dict[str, Any] = {}
    if any(known("voxels")):
        suggested["max_voxels"] = 1000 * math.ceil(SPARE_VOXELS * max(known("voxels")) / 1000)
        suggested["max_num_points"] = max(known("usual_voxel_points"))
    return {
        "name": inspector.name,
        "samples": len(findings),
        "point_cloud_range": inspector.point_cloud_range and list(inspector.point_cloud_range),
        "max_voxels": inspector.max_voxels,
        "max_num_points": inspector.max_num_points,
        **summary,
        "cameras": max((each.cameras for each in findings), default=0),
        "most_polylines": max(known("polylines"), default=None),
        "labelled_samples": len(known("boxes")),
        "boxes": sum(known("boxes")),
        "empty_boxes": {each.file: each.empty_boxes for each in findings if each.empty_boxes},
        "most_voxels": max(known("voxels"), default=None),
        "suggested": suggested,
        "bad_samples": [each.as_json() for each in findings if each.problem],
    }


def spread_positions(total: int, most: int | None) -> list[int]:
    return np.linspace(0, total - 1, min(total, most or total)).round().astype(int).tolist()
