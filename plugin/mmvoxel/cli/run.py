"""`mmvoxel run`: runs a project's script with its compiled ops replaced."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from pathlib import Path

from ..errors import MissingFileError
from ..hosts.swap.replacement import replace_and_repair
from ..hosts.swap.targets import TARGETS
from .common import plain_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--replace", required=True, action="append", choices=list(TARGETS), help="may be repeated"
    )
    parser.add_argument(
        "--everything", action="store_true", help="also the ops that the project could run itself"
    )
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")


def run(args: argparse.Namespace) -> None:
    with plain_errors():
        if not args.script.is_file():
            raise MissingFileError(f"there is no script {args.script}")
        sys.path[0] = str(args.script.resolve().parent)  # as `python SCRIPT` would have it
        sys.path.append(os.getcwd())  # a checkout that cannot be built is not installed either
        for target in args.replace:
            replace_and_repair(target, args.everything)
    sys.argv = [str(args.script), *args.arguments]
    runpy.run_path(str(args.script), run_name="__main__")
