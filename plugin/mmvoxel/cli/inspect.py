"""`mmvoxel inspect`: says what is in point files or in a config's dataset, and what is wrong."""

from __future__ import annotations

import argparse
import json
import sys
import textwrap
import warnings
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from ..data.polylines import label_lines
from ..data.recordings.unlabelled import Frames, frames_in, loose_frames
from ..data.sweeps import SweepReader
from ..diagnostics.inspection import Finding, Inspector, spread_positions, summarize
from ..errors import InputError
from ..io.bags import is_bag
from ..ops import VoxelGrid
from ..progress import progress
from .common import (
    add_config_options,
    add_recording_options,
    positive,
    reader_options,
    recording_options,
)

LISTED_SAMPLES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="point files, a folder, a bag, an index or a config",
    )
    add_recording_options(parser)
    parser.add_argument("--voxel-size", type=float, nargs=3, metavar=("X", "Y", "Z"))
    edges = ("X_MIN", "Y_MIN", "Z_MIN", "X_MAX", "Y_MAX", "Z_MAX")
    parser.add_argument("--range", dest="point_cloud_range", type=float, nargs=6, metavar=edges)
    parser.add_argument("--max-num-points", type=positive, help="the cap on a voxel's points")
    parser.add_argument("--max-voxels", type=positive, help="the cap on a sample's voxels")
    add_config_options(parser)
    parser.add_argument("--split", choices=("train", "val", "test"), help="default: train and val")
    parser.add_argument("--limit", type=positive, help="only this many samples, evenly spread")
    parser.add_argument(
        "--picture", type=Path, metavar="PNG", help="draw the first bad sample, or else the first"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def _config_inspectors(args: argparse.Namespace) -> list[Inspector]:
    from ..train.inspection import inspectors_for

    splits = [args.split] if args.split else ["train", "val"]
    return inspectors_for(args.paths[0], splits, args.cfg_options, args.data_root)


def _file_inspector(paths: Sequence[str], frames: Frames) -> Inspector:
    name = f"{len(frames.samples)} files" if paths[1:] else paths[0]
    classes = getattr(frames.samples, "classes", [])
    reader = SweepReader(frames.root, frames.reader)
    return Inspector(name, frames.samples, reader, classes=classes, use_cameras=True)


def _frames(args: argparse.Namespace) -> Frames | None:
    """None for a config."""
    first, *others = map(Path, args.paths)
    if not others and first.suffix != ".py":
        return frames_in(first, **recording_options(args))
    if recording_options(args) != reader_options(args) or any(map(is_bag, others)):
        raise InputError("bags and the flags of recordings take one path, which may be a folder")
    return loose_frames(first, *others) if others else None


def _inspectors(args: argparse.Namespace, frames: Frames | None) -> list[Inspector]:
    found = [_file_inspector(args.paths, frames)] if frames else _config_inspectors(args)
    for inspector in found:
        inspector.reader.options = {**inspector.reader.options, **reader_options(args)}
        for name in ("point_cloud_range", "voxel_size", "max_num_points", "max_voxels"):
            setattr(inspector, name, getattr(args, name) or getattr(inspector, name))
        if inspector.voxel_size and not inspector.point_cloud_range:
            raise InputError("--voxel-size needs --range X_MIN Y_MIN Z_MIN X_MAX Y_MAX Z_MAX")
        if (args.max_voxels or args.max_num_points) and not inspector.voxel_size:
            raise InputError("--max-voxels and --max-num-points need --voxel-size and --range")
        if inspector.point_cloud_range:
            VoxelGrid(inspector.voxel_size or [1e-2] * 3, inspector.point_cloud_range)
    return found


def _figures(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    def part(name: str, whole: str) -> str:
        return f"{report[name]:,} ({report[name] / max(report[whole], 1):.1%})"

    yield "points", f"{report['points']:,}, of which {report['not_finite']:,} are not finite"
    if report["no_return"]:
        about = "are at (0, 0, 0): beams that hit nothing, which mmvoxel's training leaves out"
        yield "no return", f"{part('no_return', 'points')} {about}"
    if report["extent"]:
        spans = zip("xyz", report["extent"], report["extent"][3:])
        yield (
            "lying in",
            ", ".join(f"{axis} {low:,.2f} to {high:,.2f}" for axis, low, high in spans),
        )
    if report["intensity"]:
        low, high = report["intensity"]
        yield "intensity", f"{low:g} to {high:g}, on a scale of {report['intensity_full_scale']:g}"
    if report["in_range"] is not None:
        yield "in range", part("in_range", "points")
    if report["voxels"] is not None:
        yield "voxels", f"{report['voxels']:,}, and at most {report['most_voxels']:,} a sample"
        for cap in filter(report.get, ("max_voxels", "max_num_points")):
            yield (
                cap,
                f"{report[cap]:,} drops {part(f'over_{cap}', 'in_range')} of the points in range",
            )
    if report["suggested"] and len(report["bad_samples"]) < report["samples"]:
        yield (
            "suggested",
            ", ".join(f"{name}={value:.7g}" for name, value in report["suggested"].items()),
        )


def _print_report(report: dict[str, Any]) -> None:
    bad, count = report["bad_samples"], report["samples"]
    print(f"{report['name']}: {count:,} sample{'s' * (count != 1)}")
    for label, text in _figures(report) if report["points"] else ():
        print(f"  {label:<15}{text}")
    if report["most_polylines"] is not None:
        print(f"  {'polylines':<15}at most {report['most_polylines']:,} a sample")
    if report["cameras"]:
        print(f"  {'cameras':<15}{report['cameras']}")
    print(f"  Problems in {len(bad):,} of {count:,}:" if bad else "  No problem found.")
    for sample in bad[:LISTED_SAMPLES]:
        print(f"  {sample['file']} [{sample['problem']['kind']}]")
        print(textwrap.indent(sample["problem"]["message"], "    "))
    if bad[LISTED_SAMPLES:]:
        print(f"  and {len(bad) - LISTED_SAMPLES:,} more, which --json lists")


def _draw(path: Path, inspector: Inspector, position: int, finding: Finding) -> None:
    from ..diagnostics.pictures import draw_scene, photos_of

    sample = inspector.samples[position]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the report has them
        points: np.ndarray = inspector.reader.read(sample.frame)
    truth = label_lines(sample.polylines, inspector.classes) if inspector.classes else None
    title, box = Path(finding.file).name, inspector.point_cloud_range
    kind = finding.problem.kind if finding.problem else None
    has_photos = inspector.use_cameras and kind != "file"
    draw_scene(
        path,
        points,
        box,
        inspector.classes,
        truth,
        title=title,
        show_all=kind not in (None, "queries", "camera", "image", "ground", "intensity", "poses"),
        photos=photos_of(sample, inspector.reader.root) if has_photos else (),
        ground_z=inspector.ground_z,
    )


def run(args: argparse.Namespace) -> int:
    reports, drawable, frames = [], [], _frames(args)
    for inspector in _inspectors(args, frames):
        positions = spread_positions(len(inspector.samples), args.limit)
        findings = [inspector.inspect(at) for at in progress(positions, "Inspecting")]
        reports.append(summarize(inspector, findings))
        drawable += [
            (inspector, at, each)
            for at, each in zip(positions, findings)
            if each.points or each.cameras
        ]
    is_sound = not any(report["bad_samples"] for report in reports)
    if args.json:
        print(json.dumps({"ok": is_sound, "datasets": reports}, indent=2))
    else:
        for report in reports:
            _print_report(report)
    if args.picture:
        if drawable:
            _draw(args.picture, *max(drawable, key=lambda each: bool(each[2].problem)))
        print(f"Wrote {args.picture}" if drawable else "There is no cloud to draw", file=sys.stderr)
    return 0 if is_sound else 1
