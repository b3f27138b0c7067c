"""`mmvoxel create-data`: turns a dataset into an index, one SPLIT.jsonl in --out for each split."""

from __future__ import annotations

import argparse
import importlib
import math
import os
from pathlib import Path

from ..errors import InputError, OutputError
from .common import add_projection_options, add_recording_options, add_workers_option, positive


def _add_custom_options(custom: argparse.ArgumentParser) -> None:
    custom.add_argument(
        "--classes", nargs="+", help="the classes to keep, in label order (default: all, sorted)"
    )
    custom.add_argument(
        "--class-map",
        nargs="+",
        metavar="CLASS=SOURCE,SOURCE",
        help="make your classes from the files'; a SOURCE is TYPE, TYPE/SUBTYPE or KEY:VALUE",
    )
    custom.add_argument(
        "--map",
        dest="map_file",
        type=Path,
        metavar="FILE",
        help="the map (default: the folder's map.geojson or map.osm)",
    )
    custom.add_argument(
        "--split-by",
        choices=("time", "recording", "place"),
        help="how to choose val (default: recording if there are several, or else time)",
    )
    custom.add_argument(
        "--val-share", type=float, help="the share of the frames that go to val (default: 0.2)"
    )
    custom.add_argument(
        "--hold-out", nargs="+", metavar="RECORDING", help="the recordings that go to val"
    )
    add_projection_options(custom)
    add_recording_options(custom)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources = parser.add_subparsers(dest="source", required=True)

    def source(name: str, about: str, root: str = "") -> argparse.ArgumentParser:
        each = sources.add_parser(name, help=about, description=about)
        if root:
            each.add_argument("root", type=Path, nargs="+" if name == "custom" else None, help=root)
        each.add_argument(
            "--out", type=Path, required=True, metavar="DIR", help="the folder for the indexes"
        )
        if name != "maptr":
            add_workers_option(each)
        each.add_argument(
            "--range",
            dest="map_range",
            type=float,
            nargs=4,
            metavar=("X_MIN", "Y_MIN", "X_MAX", "Y_MAX"),
            help="the area of the polylines around the sensor, in metres",
        )
        return each

    av2 = source("av2", "Argoverse 2", "the folder that holds train/, val/ or test/")
    av2.add_argument(
        "--dividers",
        choices=("maptr", "paint"),
        default="maptr",
        help="use the lines between neighbouring lanes, as MapTRv2 does, or the painted lines",
    )

    nuscenes = source("nuscenes", "nuScenes", "the folder that holds v1.0-* and maps/expansion")
    nuscenes.add_argument(
        "--version",
        choices=("v1.0-trainval", "v1.0-mini", "v1.0-test"),
        help="the version to read (default: the first of the choices that exists)",
    )

    maptr = source("maptr", "MapTRv2's info pickles", "one *_map_infos_*.pkl, or their folder")
    maptr.add_argument(
        "--points-root", type=Path, metavar="DIR", help="where the dataset is now, if it has moved"
    )

    about = "your own bags, or point files, boxes, images, poses and maps; see docs/own-data.md"
    _add_custom_options(source("custom", about, "folders or bags, or a folder of them"))

    simulated = source("simulated", "simulated streets, lidar and cameras")
    simulated.add_argument(
        "--train", type=positive, default=2000, help="the number of training scenes (default: 2000)"
    )
    simulated.add_argument(
        "--val", type=positive, default=200, help="the number of validation scenes (default: 200)"
    )
    simulated.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")


def run(args: argparse.Namespace) -> None:
    from ..data.recordings.layout import STORED_FOLDER
    from ..distributed import is_launched
    from ..io.bags import join_parts

    box = args.map_range
    if box and not (box[0] < box[2] and box[1] < box[3] and all(map(math.isfinite, box))):
        raise InputError(f"--range is {box}, but it must be X_MIN Y_MIN X_MAX Y_MAX")
    if is_launched() and os.environ["RANK"] != "0":  # the first rank has workers of its own
        return
    if args.source != "custom" and (args.out / STORED_FOLDER).is_dir():
        raise OutputError(f"{args.out} holds the frames of your recordings; choose another --out")
    if args.source == "custom":
        args.root = join_parts(args.root)
    options = {name: value for name, value in vars(args).items() if name != "command"}
    source = importlib.import_module(f"..data.datasets.{options.pop('source')}", __package__)
    for path in source.convert(**options):
        print(f"Wrote {path}")
