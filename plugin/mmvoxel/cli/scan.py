"""`mmvoxel scan`: lists the names that a project uses and mmvoxel's stand-ins lack."""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path

from ..errors import InputError
from ..standins.checkout import Checkout

_PLACES_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, help="the project's checkout; by default, the current one"
    )
    parser.epilog = "It runs none of the project's code. The status is 1 if a name is missing."


def run(args: argparse.Namespace) -> int:
    from ..standins.scan.missing import all_packages, missing_names

    checkout = Checkout(args.folder.resolve()) if args.folder else Checkout.find()
    if not checkout.python_files:
        raise InputError(f"{checkout.root} is no project's folder; name one that has Python files")
    with checkout.on_the_path():
        missing = missing_names(checkout, all_packages())
    for name, uses in itertools.groupby(missing, key=lambda each: each.name):
        lines = {each.file.relative_to(checkout.root): each.line for each in reversed([*uses])}
        places = [f"{file}:{line}" for file, line in sorted(lines.items())]
        if len(places) > _PLACES_SHOWN:
            places[_PLACES_SHOWN:] = [f"and {len(places) - _PLACES_SHOWN} more"]
        print(f"{name}  in {', '.join(places)}")
    count = len({each.name for each in missing})
    print(f"The stand-ins lack {count or 'none'} of the names that {checkout.root.name} uses.")
    return 1 if missing else 0
