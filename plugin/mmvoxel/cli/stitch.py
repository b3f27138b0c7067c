"""`mmvoxel stitch`: makes a picture of the ground along a drive, to draw its map on in QGIS."""

from __future__ import annotations

import argparse
from pathlib import Path

from .common import (
    add_projection_options,
    add_recording_options,
    add_workers_option,
    recording_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        type=Path,
        help="a bag, a recording's folder, a folder of several recordings, or an index",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("ground.vrt"),
        metavar="FILE",
        help="the picture to write (default: ground.vrt)",
    )
    parser.add_argument(
        "--resolution",
        type=float,
        default=0.1,
        help="the width of a pixel, in metres (default: 0.1)",
    )
    parser.add_argument(
        "--reach",
        type=float,
        default=40,
        help="use the points within this many metres of the lidar (default: 40)",
    )
    add_projection_options(parser)
    add_recording_options(parser)
    add_workers_option(parser)


def run(args: argparse.Namespace) -> None:
    from ..data.recordings.frames import frames_in
    from ..diagnostics.ground_picture import check_settings, stitch

    check_settings(args.out, args.resolution, args.reach)
    frames = frames_in(args.path, with_cameras=False, needs_world=True, **recording_options(args))
    written = stitch(frames, args.out, args.resolution, args.reach, args.workers)
    print(f"Wrote {args.out}: {written}")
