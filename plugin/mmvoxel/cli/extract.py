"""`mmvoxel extract`: writes a recording as a plain folder, for a labelling tool."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..errors import InputError, OutputError
from .common import add_recording_options, add_workers_option, positive, recording_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a bag, or a recording's folder")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--every", type=positive, metavar="N", help="write only each Nth frame")
    add_recording_options(parser)
    add_workers_option(parser)


def run(args: argparse.Namespace) -> None:
    from ..data.recordings.extraction import save_frames, save_poses
    from ..data.recordings.layout import recordings_in
    from ..data.recordings.recording import RecordingReader
    from ..data.sweeps import SweepReader
    from ..io.files import replacing_together

    root, *others = recordings_in(args.path) or [args.path]
    if others or len(args.columns or ()) > 4:
        raise InputError("extract takes one recording, and four --columns: x, y, z and intensity")
    if any(args.out.glob("*")):  # labels in it would be left with other clouds
        raise OutputError(f"{args.out} is not empty; choose another --out")
    reading = RecordingReader(recording_options(args))
    found = reading.read(root)
    samples, fields = found.posed[:: args.every], reading.shared_point_options([found])
    with replacing_together():
        made = reading.preparation([found], fields)
        save_frames(samples, SweepReader(root, fields), made, args.out, args.workers)
        if found.has_poses:
            save_poses(found.posed, reading.projection if found.is_geographic else None, args.out)
    print(f"Wrote {len(samples):,} frames to {args.out}; {len(found.unposed):,} had no pose")
