"""`mmvoxel run`: runs a project's script with its compiled ops replaced."""

from __future__ import annotations

import argparse
import importlib.util
import os
import runpy
import sys
from pathlib import Path

from ..errors import MissingFileError, MissingPackageError
from ..standins import TARGETS
from .endings import plain_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--replace",
        required=True,
        action="append",
        choices=TARGETS,
        help="the project or package whose ops to replace; may be repeated",
    )
    parser.add_argument(
        "--everything",
        action="store_true",
        help="also replace the ops that the project could run itself",
    )
    parser.add_argument(
        "--cpu", action="store_true", help="keep on the CPU what the project sends to a GPU"
    )
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="SCRIPT is a module, as for `python -m`"
    )
    parser.add_argument("script", metavar="SCRIPT", help="the Python script to run")
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, help="the arguments to pass to the script"
    )


def run(args: argparse.Namespace) -> None:
    from ..standins.no_gpu import stay_on_the_cpu
    from ..standins.replacement import replace_and_repair

    with plain_errors():
        if not (args.is_module or os.path.isfile(args.script)):
            raise MissingFileError(f"there is no script {args.script}")
        # As Python would have it.
        sys.path[0] = os.getcwd() if args.is_module else str(Path(args.script).resolve().parent)
        sys.path.append(os.getcwd())  # a checkout that cannot be built is not installed either
        if args.cpu:
            stay_on_the_cpu()
        for target in args.replace:
            replace_and_repair(target, args.everything)
        if args.is_module and not importlib.util.find_spec(args.script.partition(".")[0] or "_"):
            raise MissingPackageError(
                f"there is no module {args.script}; run this in the folder that holds its package"
            )
    sys.argv = [args.script, *args.arguments]
    if args.is_module:
        runpy.run_module(args.script, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(args.script, run_name="__main__")
