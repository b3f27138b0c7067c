"""`mmvoxel run`: runs a project's script, with its ops replaced and its libraries repaired."""

from __future__ import annotations

import argparse
import importlib.util
import os
import runpy
import shutil
import signal
import sys
from pathlib import Path

from ..errors import InputError, MissingFileError, MissingPackageError
from ..standins import TARGETS
from ..standins.checkout import Checkout
from .endings import plain_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--replace",
        action="append",
        choices=TARGETS,
        help="the project or package whose ops to replace; may be repeated. By default, the "
        "targets are found from the project",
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
    parser.add_argument(
        "script", metavar="SCRIPT", help="a Python script, a shell script, or a program"
    )
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, help="the arguments to pass to the script"
    )


def _program(script: str, search_path: str) -> list[str] | None:
    """The words that start it, or None for a Python script."""
    if not os.path.isfile(script):
        if os.sep in script or not shutil.which(script, path=search_path):
            raise MissingFileError(f"there is no script {script}")
        return [script]
    with open(script, "rb") as file:
        first_line = file.readline(256)
    path = os.path.join(os.curdir, script)
    if script.endswith(".py") or (first_line.startswith(b"#!") and b"python" in first_line):
        return None
    if first_line.startswith(b"#!"):  # many projects' scripts are not marked as executable
        return [*os.fsdecode(first_line[2:]).strip().split(None, 1), path]
    if script.endswith((".sh", ".bash")):
        return ["bash", path]
    return [path] if first_line.startswith(b"\x7fELF") else None


def _named_targets(checkout: Checkout, args: argparse.Namespace) -> list[str]:
    from ..standins.targets import read_command
    from ..standins.versions import versions_of, with_version

    if not any(map(versions_of, args.replace)):
        return args.replace
    with checkout.on_the_path():
        found = read_command(checkout, [args.script, *args.arguments], args.is_module)
        return [with_version(each, *found) for each in args.replace]


def _found_targets(checkout: Checkout, args: argparse.Namespace) -> list[str]:
    from ..standins.targets import choose_targets, read_command

    with checkout.on_the_path():
        found = read_command(checkout, [args.script, *args.arguments], args.is_module)
        targets = choose_targets(*found, on_cpu=args.cpu)
    if not targets:
        raise InputError(
            f"found nothing to replace, since neither {args.script} nor the project in "
            f"{checkout.root} imports a library that mmvoxel stands in for. Run this in the "
            f"project's folder, or name a target with --replace: {', '.join(TARGETS)}"
        )
    for target, reason in targets.items():
        print(f"mmvoxel chose the target {target}, as {reason}", file=sys.stderr)
    return list(targets)


def _become(words: list[str]) -> None:
    """The program takes this process over, so signals reach it, and its exit status is ours."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        os.execvp(words[0], words)
    except OSError as error:
        raise MissingFileError(f"cannot start {words[0]}: {error.strerror}") from None


def run(args: argparse.Namespace) -> None:
    from ..standins.launch import Launch, search_path

    with plain_errors():
        script = Path(args.script)
        checkout = Checkout.find(*filter(os.path.isfile, [script]))
        folders = list(dict.fromkeys([*checkout.folders, os.getcwd()]))
        program = None if args.is_module else _program(args.script, search_path())
        # As Python would have it.
        sys.path[0] = os.getcwd() if args.is_module else str(script.resolve().parent)
        targets = _named_targets(checkout, args) if args.replace else _found_targets(checkout, args)
        launch = Launch(targets, folders, args.everything, args.cpu)
        launch.start()  # for a program too, so that a refusal comes once, and at once
        os.environ.update(launch.variables())
        if program:
            _become([*program, *args.arguments])
        if args.is_module and not importlib.util.find_spec(args.script.partition(".")[0] or "_"):
            raise MissingPackageError(
                f"there is no module {args.script}; run this in the folder that holds its package"
            )
    sys.argv = [args.script, *args.arguments]
    if args.is_module:
        runpy.run_module(args.script, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(args.script, run_name="__main__")
