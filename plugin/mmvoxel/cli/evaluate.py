"""`mmvoxel evaluate`: scores a whole map, or MapTR's results JSON, against the truth."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from pathlib import Path

from .common import add_projection_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, help="a map (.geojson or .osm), or a results.json")
    parser.add_argument("ground_truth", type=Path, help="the true map, or a results_gt.json")
    about = "for a results.json: 2 ignores z (default: 3 if every line has z)"
    parser.add_argument("--dims", type=int, choices=(2, 3), help=about)
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    about = "for a map: the frames that it was fused from; only the true lines in their range count"
    parser.add_argument("--predictions", type=Path, metavar="DIR", help=about)
    about = "for a map: the classes to score, made from the true map's as in create-data"
    parser.add_argument("--class-map", nargs="+", metavar="CLASS=SOURCE", help=about)
    add_projection_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..errors import InputError
    from ..io.projection import Projection
    from ..maps.map_score import COLUMNS, score_map
    from ..maps.results import score_files
    from ..progress import as_table

    paths, projection = [args.results, args.ground_truth], Projection(args.origin, args.projection)
    is_map = args.results.suffix.lower() in (".geojson", ".osm")
    if args.dims if is_map else args.predictions or args.class_map or projection.is_given:
        raise InputError("only a results.json takes --dims, and only a map the other flags")
    if is_map:
        with contextlib.redirect_stdout(sys.stderr):  # which classes are skipped is no score
            found = score_map(paths, args.class_map, projection, args.predictions)
        rows = [[name, *("-" if x is None else x for x in found[name].values())] for name in found]
        print(json.dumps(found, indent=2) if args.json else as_table([["class", *COLUMNS], *rows]))
    else:
        scores = score_files(args.results, args.ground_truth, args.dims)
        print(json.dumps(scores.as_dict(), indent=2) if args.json else scores.table())
