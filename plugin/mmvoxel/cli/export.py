"""`mmvoxel export`: writes a map model or a detector as ONNX, from raw points to its results."""

from __future__ import annotations

import argparse
from pathlib import Path

from .common import add_config_options, add_reader_options, positive, reader_options

MAX_POINTS = 500_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="the config: a file, mmvoxel::PATH or mmdet3d::PATH")
    parser.add_argument("checkpoint", help="the trained weights")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("model.onnx"),
        metavar="FILE",
        help="the ONNX file to write (default: model.onnx)",
    )
    parser.add_argument(
        "--check",
        nargs="+",
        type=Path,
        default=[],
        metavar="FILE",
        help="also compare the results on these point files, or a folder's or index's first frames",
    )
    add_reader_options(parser)
    add_config_options(parser, data_root=False)
    split = parser.add_argument_group("for C++ and for runtimes that need fixed shapes")
    split.add_argument(
        "--split",
        action="store_true",
        help="start the ONNX file at the lidar's map, and write the lidar branch as a .branch "
        "file, or a pillar encoder as a second ONNX file",
    )
    split.add_argument(
        "--cameras", type=positive, help="the number of cameras, if the model has any"
    )
    split.add_argument(
        "--max-points", type=positive, help=f"the most points in a cloud (default: {MAX_POINTS:,})"
    )
    split.add_argument(
        "--max-rows",
        nargs="+",
        type=positive,
        help="the most rows in a level: one number for all levels, or one for each",
    )


def run(args: argparse.Namespace) -> None:
    from ..errors import InputError
    from ..export.writing import check_can_export, export, exportable
    from ..train.config import load_for_export

    if reader_options(args) and not args.check:
        raise InputError("--load-dim, --dtype and --columns describe the files of --check; add it")
    check_can_export(args.out, args.split)
    task = load_for_export(args.config, args.cfg_options)
    model = exportable(task, args.checkpoint, args.split, args.cameras)
    if (args.max_points or args.max_rows) and (model.pillars or not (args.split and model.branch)):
        raise InputError("--max-points and --max-rows are for --split and a sparse lidar encoder")
    sources = [model.frames_in(path, **reader_options(args)) for path in args.check]
    rows = args.max_rows[0] if len(args.max_rows or ()) == 1 else args.max_rows
    capacities = {"max_points": args.max_points or MAX_POINTS, "max_rows": rows}
    export(model, args.out, sources, capacities if args.split else None)
