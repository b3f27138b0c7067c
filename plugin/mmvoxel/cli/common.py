"""What the commands share."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Callable


def run_command(command: Callable[[], int | None]) -> None:
    """Exits with the command's status. A fault in the user's input becomes one line."""
    try:
        sys.exit(command())
    except (ValueError, OSError, ImportError) as error:
        if os.environ.get("MMVOXEL_TRACEBACK"):
            raise
        # A DataLoader worker's message holds its whole traceback, and ends with the cause.
        message = str(error).strip()
        if "DataLoader worker process" in message:
            message = message.splitlines()[-1].partition(": ")[2]
        if isinstance(error, ModuleNotFoundError):
            message += "; the map tools need the `maps` extra: pip install '.[maps]'"
        sys.exit(f"error: {message}")


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def add_config_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data-root", metavar="DIR", help="the folder of the dataset's index")
    parser.add_argument(
        "--cfg-options",
        "--options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override settings of the config, as in data.samples_per_gpu=2",
    )


def add_process_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--launcher", choices=("none", "pytorch", "slurm", "mpi"), default="none")
    parser.add_argument(
        "--gpu-id",
        "--gpu-ids",
        "--local_rank",
        "--local-rank",
        type=int,
        default=0,
        help="the GPU to use, if there is any",
    )
    parser.add_argument("--seed", type=int, help="the random seed (default: the config's, or 0)")
    parser.add_argument("--deterministic", action="store_true", help="make cuDNN deterministic")
