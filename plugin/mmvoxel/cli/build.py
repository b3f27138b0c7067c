"""`mmvoxel build`: compiles voxel_layer again, with this machine's toolkit and for its GPUs."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It needs a C++17 compiler and `pip install ninja`. CUDA_HOME, TORCH_CUDA_ARCH_LIST, "
        "MMVOXEL_CUDA, CXX and MAX_JOBS steer it. If it fails, the library stays as it was."
    )


def run(args: argparse.Namespace) -> None:
    from .._native import abi, loader
    from ..io.files import replacing  # which needs numpy, as --help must not

    has_driver = bool(shutil.which("nvidia-smi"))
    # Beside a GPU, a missing nvcc must not leave a library without CUDA.
    variables = {"MMVOXEL_CUDA": "1" if has_driver else "", **os.environ}
    with replacing(loader.PATH) as partial, tempfile.TemporaryDirectory() as scratch:
        partial.touch()  # so that a folder that is read-only fails before the compiler starts
        for name in ("csrc", "scripts"):  # a copy, as the build leaves its objects beside them
            shutil.copytree(abi.SOURCE / name, Path(scratch, name))
        built = Path(scratch, loader.PATH.name)
        script = [sys.executable, f"{scratch}/scripts/build_native.py", "--output", str(built)]
        if has_driver:
            script.append("--for-this-machine")
        status = subprocess.call(script, env=variables)
        if status:
            sys.exit(status)
        shutil.copy(built, partial)
    print(f"Wrote {loader.PATH}")
