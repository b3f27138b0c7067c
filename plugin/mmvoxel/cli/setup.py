"""`mmvoxel setup`: installs the packages that the project in this folder needs."""

from __future__ import annotations

import argparse
import sys

from ..errors import InputError, MissingPackageError
from ..standins.checkout import Checkout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and install nothing")
    parser.epilog = "It compiles nothing, runs none of the project's code, and never changes torch."


def run(args: argparse.Namespace) -> int:
    from ..standins.needs.installing import install, refusals, replaced_by
    from ..standins.needs.plan import Needs

    checkout = Checkout.find()
    with checkout.on_the_path():
        needs = Needs(checkout)
        if not needs.is_for_mmvoxel:
            raise InputError(
                f"{checkout.root} holds no project that imports mmcv, spconv or another library "
                "that mmvoxel stands in for; run this in the project's folder"
            )
        steps, obstacles = needs.steps(), list(needs.obstacles())
    if steps:
        print(f"For the project in {checkout.root}, to install in {sys.prefix}:")
    for step in steps:
        replaced = "".join(f"; it replaces {x} {at}" for x, at in replaced_by(step).items())
        print(f"  {step.requirement:<28}{step.reason}{replaced}", flush=True)
    refusal = next(refusals(steps), None)
    if refusal:
        raise MissingPackageError(refusal)
    if steps and not args.dry_run:
        install(steps)
        print("Installed. To check the project, run: mmvoxel doctor")
    elif not steps:
        print(f"There is nothing to install for the project in {checkout.root}.")
    for text in obstacles:
        print(f"PROBLEM: {text}")
    return 1 if obstacles else 0
