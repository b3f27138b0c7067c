"""`mmvoxel fuse`: joins the lines that `predict` found in each frame into one map."""

from __future__ import annotations

import argparse
from pathlib import Path

from .common import add_projection_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("predictions", type=Path, help="the --out-dir of predict")
    about = "the map to write: .geojson, or .osm for Lanelet2"
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help=about)
    about = "the lowest mean score of a line, over the frames that saw its place (default: 0.3)"
    parser.add_argument("--score-thr", type=float, default=0.3, help=about)
    about = "lines of a class that run closer together than this are one (default: 1)"
    parser.add_argument("--merge-distance", type=float, default=1.0, metavar="METRES", help=about)
    add_projection_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..errors import InputError
    from ..io.projection import Projection
    from ..maps.drive import Drive
    from ..maps.fused_files import outputs_of, write_map
    from ..maps.fusing import fuse

    if not (0 < args.score_thr <= 1 and 0.1 <= args.merge_distance <= 10):
        raise InputError("--score-thr must be over 0 and up to 1, and --merge-distance 0.1 to 10")
    paths = outputs_of(args.out)
    drive = Drive(args.predictions, Projection(args.origin, args.projection))
    by_class = fuse(drive, args.score_thr, args.merge_distance)
    if not any(by_class.values()):
        raise InputError("the frames agree on no line; lower --score-thr, here and in `predict`")
    write_map(paths, by_class, drive.projection)
    print(f"Wrote {sum(map(len, by_class.values())):,} lines: {', '.join(map(str, paths))}")
