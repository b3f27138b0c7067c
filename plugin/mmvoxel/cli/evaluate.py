"""`mmvoxel evaluate`: scores MapTR's results JSON against its ground truth, paired by token."""

from __future__ import annotations

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, help="the predictions, as in results.json")
    parser.add_argument("ground_truth", type=Path, help="the true lines, as in results_gt.json")
    parser.add_argument(
        "--dims", type=int, choices=(2, 3), help="2 ignores z (default: 3 if every line has z)"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def run(args: argparse.Namespace) -> None:
    from ..maps.results import score_files

    scores = score_files(args.results, args.ground_truth, args.dims)
    print(json.dumps(scores.as_dict(), indent=2) if args.json else scores.table())
