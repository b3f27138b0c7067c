"""The `mmvoxel` command."""

from __future__ import annotations

import argparse
import sys

from .. import __version__
from . import doctor, evaluate, inspect, predict, run
from .common import run_command

COMMANDS = {
    "doctor": doctor,
    "inspect": inspect,
    "run": run,
    "predict": predict,
    "evaluate": evaluate,
}


def main() -> None:
    parser = argparse.ArgumentParser("mmvoxel", description="Fast, exact lidar voxelization.")
    parser.add_argument("--version", action="version", version=f"mmvoxel {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        about = str(module.__doc__).partition(": ")[2]
        module.add_arguments(commands.add_parser(name, help=about, description=about))
    words = sys.argv[1:]
    # torch.distributed.launch puts this first, and means it for the script.
    rank_flags = (
        words[:1] if words and words[0].startswith(("--local_rank=", "--local-rank=")) else []
    )
    args = parser.parse_args(words[len(rank_flags) :])
    if args.command == "run":  # the script's errors keep their tracebacks
        args.arguments = rank_flags + args.arguments
        run.run(args)
    else:
        run_command(lambda: COMMANDS[args.command].run(args))
