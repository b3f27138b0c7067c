"""`mmvoxel predict`: writes the polylines of unlabelled clouds, as JSON and as pictures."""

from __future__ import annotations

import argparse
import functools
from pathlib import Path

from ..io.points import find_point_files
from .common import add_config_options, add_reader_options, reader_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config")
    parser.add_argument("checkpoint")
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="point files or folders"
    )
    parser.add_argument("--out-dir", type=Path, default=Path("predictions"), metavar="DIR")
    parser.add_argument(
        "--score-thr", type=float, default=0.3, help="the least score (default: 0.3)"
    )
    add_reader_options(parser)
    add_config_options(parser, data_root=False)


def run(args: argparse.Namespace) -> None:
    from ..engine.predict import name_outputs, write_predictions
    from ..predict import MapPredictor

    by_name = name_outputs(find_point_files(*args.files), args.out_dir)
    predictor = MapPredictor(args.config, args.checkpoint, options=args.cfg_options)
    predict = functools.partial(predictor, score_thr=args.score_thr, **reader_options(args))
    write_predictions(predict, by_name, args.out_dir)
