"""Prints what `mmvoxel inspect` found, and draws a sample."""

from __future__ import annotations

import textwrap
import warnings
from pathlib import Path
from typing import Any

from ..data.boxes import label_boxes
from ..data.polylines import label_lines
from .inspection import Finding, Inspector

LISTED_SAMPLES = 20


def _figures(report: dict[str, Any]) -> dict[str, str]:
    def part(name: str, whole: str) -> str:
        return f"{report[name]:,} ({report[name] / max(report[whole], 1):.1%})"

    rows = {"points": f"{report['points']:,}, of which {report['not_finite']:,} are not finite"}
    if report["no_return"]:
        about = "are at (0, 0, 0): beams that hit nothing, which mmvoxel's training leaves out"
        rows["no return"] = f"{part('no_return', 'points')} {about}"
    if report["extent"]:
        spans = zip("xyz", report["extent"], report["extent"][3:])
        rows["lying in"] = ", ".join(f"{x} {low:,.2f} to {high:,.2f}" for x, low, high in spans)
    if report["intensity"]:
        low, high = report["intensity"]
        rows["intensity"] = f"{low:g} to {high:g}"
    if report["in_range"] is not None:
        rows["in range"] = part("in_range", "points")
    if report["voxels"] is not None:
        rows["voxels"] = f"{report['voxels']:,}, and at most {report['most_voxels']:,} a sample"
        for cap in filter(report.get, ("max_voxels", "max_num_points")):
            dropped = part(f"over_{cap}", "in_range")
            rows[cap] = f"{report[cap]:,} drops {dropped} of the points in range"
    if report["suggested"] and len(report["bad_samples"]) < report["samples"]:
        settings = (f"{name}={value:.7g}" for name, value in report["suggested"].items())
        rows["suggested"] = ", ".join(settings)
    return rows


def print_report(report: dict[str, Any]) -> None:
    bad, count = report["bad_samples"], report["samples"]
    print(f"{report['name']}: {count:,} {'sample' if count == 1 else 'samples'}")
    rows = _figures(report) if report["points"] else {}
    if report["most_polylines"] is not None:
        rows["polylines"] = f"at most {report['most_polylines']:,} a sample"
    if report["labelled_samples"]:
        rows["boxes"] = f"{report['boxes']:,}, in {report['labelled_samples']:,} labelled samples"
    if report["cameras"]:
        rows["cameras"] = str(report["cameras"])
    for label, text in rows.items():
        print(f"  {label:<15}{text}")
    if report["empty_boxes"]:
        print(f"  Boxes that hold no points ({sum(map(len, report['empty_boxes'].values())):,}):")
    for file, boxes in list(report["empty_boxes"].items())[:LISTED_SAMPLES]:
        print(f"    {file}: {', '.join(boxes)}")
    for fault in report["pose_faults"]:
        print(f"  The frames are read without their poses [poses]\n    {fault}")
    if bad:
        print(f"  Problems in {len(bad):,} of {count:,}:")
    elif not report["pose_faults"]:
        print("  No problem found.")
    for sample in bad[:LISTED_SAMPLES]:
        print(f"  {sample['file']} [{sample['problem']['kind']}]")
        print(textwrap.indent(sample["problem"]["message"], "    "))
    if bad[LISTED_SAMPLES:]:
        print(f"  and {len(bad) - LISTED_SAMPLES:,} more, which --json lists")


def draw_sample(path: Path, inspector: Inspector, position: int, finding: Finding) -> None:
    from .pictures import draw_scene, photos_of

    sample = inspector.samples[position]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the report has them
        points = inspector.reader.read(sample.frame)
    truth = label_lines(sample.polylines, inspector.classes) if inspector.classes else None
    boxes = label_boxes(sample.boxes or {}, inspector.box_classes)
    boxes = boxes._replace(labels=boxes.labels + len(inspector.classes))
    title, box = Path(finding.file).name, inspector.point_cloud_range
    kind = finding.problem.kind if finding.problem else None
    has_photos = inspector.use_cameras and kind != "file"
    draw_scene(
        path,
        points,
        box,
        [*inspector.classes, *inspector.box_classes],
        truth,
        title=title,
        show_all=kind not in (None, "queries", "camera", "image", "ground", "intensity", "poses"),
        photos=photos_of(sample, inspector.reader.root) if has_photos else (),
        ground_z=inspector.ground_z,
        more_truth=boxes if finding.boxes else None,
    )
