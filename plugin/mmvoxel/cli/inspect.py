"""`mmvoxel inspect`: says what is in point files or in a config's dataset, and what is wrong."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from .common import (
    add_config_options,
    add_recording_options,
    add_workers_option,
    positive,
    reader_options,
    recording_options,
)

if TYPE_CHECKING:
    from ..data.recordings.frames import Frames
    from ..diagnostics.inspection import Inspector


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="point files, a folder, a bag, an index or a config",
    )
    add_recording_options(parser)
    parser.add_argument(
        "--voxel-size",
        type=float,
        nargs=3,
        metavar=("X", "Y", "Z"),
        help="the size of a voxel, in metres",
    )
    edges = ("X_MIN", "Y_MIN", "Z_MIN", "X_MAX", "Y_MAX", "Z_MAX")
    parser.add_argument(
        "--range",
        dest="point_cloud_range",
        type=float,
        nargs=6,
        metavar=edges,
        help="the space to voxelize, in metres",
    )
    parser.add_argument(
        "--max-num-points", type=positive, help="the most points to keep in a voxel"
    )
    parser.add_argument("--max-voxels", type=positive, help="the most voxels to keep in a sample")
    add_config_options(parser)
    parser.add_argument(
        "--split",
        choices=("train", "val", "test"),
        help="the split to check (default: train and val)",
    )
    parser.add_argument(
        "--limit", type=positive, help="check only this many samples, evenly spread"
    )
    parser.add_argument(
        "--picture", type=Path, metavar="PNG", help="draw the first bad sample, or else the first"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    add_workers_option(parser)


def _inspectors(args: argparse.Namespace, frames: Frames | None) -> list[Inspector]:
    """With no frames, those of a config."""
    from ..data.sweeps import SweepReader
    from ..diagnostics.inspection import Inspector

    if frames:
        name = f"{len(frames.samples)} files" if args.paths[1:] else args.paths[0]
        name = str(frames.root) if frames.recordings else name
        classes = getattr(frames.samples, "classes", [])
        reader = SweepReader(frames.root, frames.reader)
        inspector = Inspector(name, frames.samples, reader, classes=classes, use_cameras=True)
        inspector.box_classes = getattr(frames.samples, "box_classes", [])
        if frames.recordings:
            from ..data.datasets.custom import ClassChoice, add_boxes

            found = (add_boxes(x, reader, ClassChoice(None, None)) for x in frames.recordings)
            inspector.box_classes = sorted({name for each in found for name in each})
        return [inspector]
    from ..train.config import inspectors_for

    if recording_options(args) != reader_options(args):
        raise InputError("bags and the flags of recordings take one path, which may be a folder")
    splits = [args.split] if args.split else ["train", "val"]
    return inspectors_for(args.paths[0], splits, args.cfg_options, args.data_root)


def _apply_flags(args: argparse.Namespace, inspector: Inspector) -> None:
    from ..ops import VoxelGrid

    inspector.reader.options = {**inspector.reader.options, **reader_options(args)}
    for name in ("point_cloud_range", "voxel_size", "max_num_points", "max_voxels"):
        setattr(inspector, name, getattr(args, name) or getattr(inspector, name))
    if inspector.voxel_size and not inspector.point_cloud_range:
        raise InputError("--voxel-size needs --range X_MIN Y_MIN Z_MIN X_MAX Y_MAX Z_MAX")
    if (args.max_voxels or args.max_num_points) and not inspector.voxel_size:
        raise InputError("--max-voxels and --max-num-points need --voxel-size and --range")
    if inspector.point_cloud_range:
        VoxelGrid(inspector.voxel_size or [1e-2] * 3, inspector.point_cloud_range)


def run(args: argparse.Namespace) -> int:
    from ..data.recordings.frames import frames_in
    from ..diagnostics.inspection import spread_positions, summarize
    from ..diagnostics.report import draw_sample, print_report
    from ..io.bags import join_parts
    from ..progress import map_jobs

    paths = join_parts(map(Path, args.paths))
    is_config = len(paths) == 1 and paths[0].suffix == ".py"
    options = {**recording_options(args), "keeps_pose_faults": True}
    frames = None if is_config else frames_in(paths, **options)
    pose_faults = [x.pose_fault for x in frames.recordings if x.pose_fault] if frames else []
    reports, drawable = [], []
    for inspector in _inspectors(args, frames):
        _apply_flags(args, inspector)
        positions = spread_positions(len(inspector.samples), args.limit)
        findings = map_jobs(inspector.inspect, positions, args.workers, "Inspecting")
        reports.append({**summarize(inspector, findings), "pose_faults": pose_faults})
        for at, each in zip(positions, findings):
            if each.points or each.cameras:
                drawable.append((inspector, at, each))
    is_sound = not pose_faults and not any(report["bad_samples"] for report in reports)
    if args.json:
        print(json.dumps({"ok": is_sound, "datasets": reports}, indent=2))
    else:
        for report in reports:
            print_report(report)
    if args.picture:
        if drawable:
            telling = max(drawable, key=lambda each: (bool(each[2].problem), bool(each[2].boxes)))
            draw_sample(args.picture, *telling)
        print(f"Wrote {args.picture}" if drawable else "There is no cloud to draw", file=sys.stderr)
    return 0 if is_sound else 1
