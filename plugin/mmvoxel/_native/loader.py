"""Loads voxel_layer at first use, and explains how to mend it when that fails."""

from __future__ import annotations

import ctypes
import functools
from pathlib import Path

from . import abi

PATH = Path(__file__).with_name("libvoxel_layer.so")
REBUILD = "in the mmvoxel checkout, run: pip install --force-reinstall --no-deps ."


def rebuild_advice() -> str:
    script = Path(__file__).resolve().parents[3] / "scripts/build_native.py"
    return f"run: python {script}" if script.exists() else REBUILD


def open_library(path: Path) -> ctypes.CDLL:
    def unusable(cause: str) -> ImportError:
        return ImportError(f"mmvoxel's voxel_layer {cause}. To compile it, {rebuild_advice()}")

    if not path.exists():
        raise unusable(f"is not built: {path} is missing")
    try:
        library = ctypes.CDLL(str(path))
        version = library.mmv_abi_version()
    except (OSError, AttributeError) as error:
        raise unusable(f"cannot be loaded ({error})") from error
    if version != abi.VERSION:
        raise unusable(f"is stale: {path} has interface {version}, not {abi.VERSION}")
    library.mmv_last_error.restype = ctypes.c_char_p
    library.mmv_cuda_architectures.restype = ctypes.c_char_p
    return library


@functools.lru_cache(maxsize=None)
def library() -> ctypes.CDLL:
    return open_library(PATH)


def explain_failure(message: str) -> str:
    if message == "built without CUDA":
        return (
            "mmvoxel was built without CUDA, because nvcc was not found or MMVOXEL_CUDA was 0. "
            f"Put nvcc on PATH or set CUDA_HOME; then, {rebuild_advice()}"
        )
    if "no kernel image" in message or "PTX" in message:
        built_for = library().mmv_cuda_architectures().decode()
        return (
            f"{message}. mmvoxel was built for {built_for}. Add this GPU to TORCH_CUDA_ARCH_LIST; "
            f"then, {rebuild_advice()}"
        )
    if "driver version is insufficient" in message:
        return (
            f"{message}. mmvoxel was built with CUDA {library().mmv_cuda_version() // 1000}. "
            f"Update the driver, or point CUDA_HOME at an older toolkit; then, {rebuild_advice()}"
        )
    return f"voxel_layer failed: {message}"
