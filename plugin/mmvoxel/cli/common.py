"""What the commands share."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from ..data.recordings import options


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def add_reader_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--load-dim", type=positive, help="the number of columns in a .bin file")
    parser.add_argument(
        "--dtype",
        help="the type of a .bin file: float16, float32, float64, or a record like 4f4,u4,3u2",
    )
    parser.add_argument(
        "--columns", nargs="+", help="the columns of x, y, z and intensity, by name or position"
    )


def reader_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, for `read_points`."""
    from ..data.index import READER_OPTIONS

    return {name: getattr(args, name) for name in READER_OPTIONS if getattr(args, name)}


def add_projection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--origin",
        type=float,
        nargs=2,
        metavar=("LATITUDE", "LONGITUDE"),
        help="the place on Earth where the x and y of the poses are 0",
    )
    parser.add_argument(
        "--projection",
        help="the poses' projection: utm, EPSG:CODE or a PROJ string (default: east, north)",
    )


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    """The reader's too."""
    add_reader_options(parser)
    add = parser.add_argument
    add("--poses", type=Path, metavar="FILE", help="take the poses from this file")
    for flag, about in (("--seconds", "time since the start"), ("--metres", "distance driven")):
        add(flag, type=float, nargs=2, metavar=("FROM", "TO"), help=f"take a part, by the {about}")
    parser.add_argument(
        "--sensor-to-vehicle",
        type=Path,
        metavar="FILE",
        help="the 4 x 4 matrix from lidar to vehicle, in JSON, if the poses are the vehicle's",
    )
    for flag, about in (
        ("--odometry", "take the poses from the lidar itself"),
        ("--deskew", "correct for the vehicle's motion (default: if the clouds look raw)"),
        ("--no-deskew", "do not correct for the vehicle's motion, as your driver has done that"),
    ):
        add(flag, action="store_const", const=True, help=about)
    add = parser.add_argument_group("for bags; see docs/bags.md").add_argument
    add(
        "--lidar-topics",
        nargs="+",
        metavar="TOPIC",
        help="the lidars to read; they are merged into the frame of the first",
    )
    add(
        "--camera-topics",
        nargs="*",
        metavar="TOPIC",
        help="the cameras to read (default: all that have a CameraInfo)",
    )
    add(
        "--rig",
        type=Path,
        metavar="FILE",
        help="a cameras.json whose names are topics, to use instead of CameraInfo and tf",
    )
    add("--pose-topic", metavar="TOPIC", help="the poses (default: tf, or the only Odometry topic)")
    add("--gnss-topic", metavar="TOPIC", help="the NavSatFix that places the drive, or none")
    add(
        "--world-frame",
        metavar="FRAME",
        help="the world's frame in tf (default: map, or the highest that the lidar moves in)",
    )
    add("--body-frame", metavar="FRAME", help="the tf frame whose motion the poses describe")


def recording_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, for `frames_in`."""
    given = {name: vars(args).get(name) for name in options.NAMES}
    return {**reader_options(args), **{key: x for key, x in given.items() if x is not None}}


def add_settings(parser: argparse._ActionsContainer, flags: str, about: str) -> None:
    """Adds a flag that takes KEY=VALUE words, and may be repeated."""
    parser.add_argument(
        *flags.split(), nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=about
    )


def add_config_options(
    parser: argparse.ArgumentParser, data_root: bool = True, alias: bool = True
) -> None:
    if data_root:
        parser.add_argument("--data-root", metavar="DIR", help="the dataset's folder")
    about = "override settings of the config, as in data.samples_per_gpu=2"
    add_settings(parser, "--cfg-options --options" if alias else "--cfg-options", about)


def flags_from(args: argparse.Namespace, flags_class: Any) -> Any:
    """A dataclass, filled from the arguments of the same names."""
    return flags_class(*(getattr(args, each.name) for each in dataclasses.fields(flags_class)))


def add_process_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--launcher",
        choices=("none", "pytorch", "slurm", "mpi"),
        help="what started the processes (default: pytorch under torchrun, or else none)",
    )
    parser.add_argument("--ceph", action="store_true", help="read from Ceph, as mmdet3d 1.1 does")
    parser.add_argument(
        "--gpu-id",
        "--gpu-ids",
        "--local_rank",
        "--local-rank",
        type=int,
        default=0,
        help="the GPU to use, if there is any",
    )
    parser.add_argument("--seed", type=int, help="the random seed (default: the config's, or 0)")
    parser.add_argument(
        "--deterministic",
        action="store_true",
        help="give the same result on every run on a GPU too",
    )


def add_workers_option(parser: argparse.ArgumentParser) -> None:
    about = "the number of processes (default: one for each core)"
    parser.add_argument("--workers", type=positive, help=about)
