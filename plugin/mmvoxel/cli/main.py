"""The `mmvoxel` command."""

from __future__ import annotations

import argparse
import ctypes
import gc
import importlib
import io
import os
import sys

from .. import __version__
from .endings import plain_errors

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
_NAMES = (
    "doctor",
    "setup",
    "scan",
    "build",
    "inspect",
    "extract",
    "stitch",
    "create-data",
    "train",
    "test",
    "predict",
    "fuse",
    "evaluate",
    "export",
    "where",
    "run",
)
# Each is the file of its name, with `add_arguments`, `run`, and its summary as the docstring.
COMMANDS = {x: importlib.import_module(f".{x.replace('-', '_')}", __package__) for x in _NAMES}


def _about(command: str) -> str:
    return str(COMMANDS[command].__doc__).partition(": ")[2]


def build_parser(command: str | None = None) -> argparse.ArgumentParser:
    """Of `mmvoxel`, or of a script that is one of its commands."""
    if command:
        parser = argparse.ArgumentParser(description=_about(command))
        COMMANDS[command].add_arguments(parser)
        parser.set_defaults(command=command)
        return parser
    parser = argparse.ArgumentParser("mmvoxel", description="Fast, exact lidar voxelization.")
    parser.add_argument("--version", action="version", version=f"mmvoxel {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=_about(name), description=_about(name)))
    return parser


def _tune_memory() -> None:
    """For our own commands, which own their process."""
    gc.freeze()  # or each full collection, and the exit, would go through all of torch's objects
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)  # glibc's
    if mallopt and not any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        # Or each step would hand its buffers back to Linux, and the next would fault them in.
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 256 << 20)


def main(command: str | None = None) -> None:
    words = sys.argv[1:]
    # torch.distributed.launch puts this first, before the command.
    rank_flags = [x for x in words[:1] if x.startswith(("--local_rank=", "--local-rank="))]
    args = build_parser(command).parse_args(words[len(rank_flags) :])
    if args.command == "run":  # the script's errors keep their tracebacks
        args.arguments = rank_flags + args.arguments
        COMMANDS["run"].run(args)
        return
    if rank_flags and "gpu_id" in args:
        args.gpu_id = int(rank_flags[0].partition("=")[2])
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name need not be valid text
        sys.stdout.reconfigure(errors="backslashreplace")
    _tune_memory()
    with plain_errors():
        sys.exit(COMMANDS[args.command].run(args) or 0)
