"""`mmvoxel doctor`: checks the installation, and says what will stop the project in this folder."""

from __future__ import annotations

import argparse

from .. import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it in the project's folder, on the machine where you train."


def run(args: argparse.Namespace) -> int:
    from ..diagnostics.installation import examine

    lines = examine(__version__)
    for line in lines:
        print(f"{line.topic:<13}{'PROBLEM: ' if line.is_problem else ''}{line.text}")
    problems = sum(line.is_problem for line in lines)
    if not problems:
        print("No problem found.")
        return 0
    print(f"{problems} {'problem' if problems == 1 else 'problems'} found.")
    return 1
