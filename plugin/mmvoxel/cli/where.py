"""`mmvoxel where`: prints the path of voxel_layer's C header, its library or its C++ example."""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "part", choices=("header", "library", "example"), help="which path to print"
    )


def run(args: argparse.Namespace) -> None:
    from .._native import abi, loader

    paths = {
        "header": abi.HEADER,
        "library": loader.PATH,
        "example": abi.SOURCE / "examples/bev_map",
    }
    loader.library()  # a library that is missing, or from another header, is an error
    print(paths[args.part].resolve())
