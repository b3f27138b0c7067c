"""`mmvoxel export`: writes a map model as one ONNX file, from raw points to scored polylines."""

from __future__ import annotations

import argparse
from pathlib import Path

from .common import add_config_options, add_reader_options, reader_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config")
    parser.add_argument("checkpoint")
    parser.add_argument(
        "--out", type=Path, default=Path("model.onnx"), metavar="FILE", help="default: model.onnx"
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


def run(args: argparse.Namespace) -> None:
    from ..data.sources.unlabelled import frames_in
    from ..engine.export import check_can_export, export
    from ..engine.export_check import own_cases
    from ..errors import InputError
    from ..hosts.commands import load_predictor

    if reader_options(args) and not args.check:
        raise InputError("--load-dim, --dtype and --columns describe the files of --check; add it")
    check_can_export(args.out)
    sources = [frames_in(path, **reader_options(args)) for path in args.check]
    predictor = load_predictor(args.config, args.checkpoint, "cpu", args.cfg_options)
    export(predictor, args.out, [case for each in sources for case in own_cases(predictor, each)])
