"""`mmvoxel run`: runs a project's script with its voxel ops replaced."""

from __future__ import annotations

import argparse
import runpy
import sys
from pathlib import Path

from ..errors import MissingFileError
from ..hosts.swap.extensions import TARGETS
from ..hosts.swap.replacement import replace_ops
from .common import plain_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--replace", required=True, action="append", choices=list(TARGETS))
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")


def run(args: argparse.Namespace) -> None:
    with plain_errors():
        if not args.script.is_file():
            raise MissingFileError(f"there is no script {args.script}")
        sys.path[0] = str(args.script.resolve().parent)  # as `python SCRIPT` would have it
        for target in args.replace:
            replace_ops(target)
    sys.argv = [str(args.script), *args.arguments]
    runpy.run_path(str(args.script), run_name="__main__")
