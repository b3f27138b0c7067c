"""Loads the native library at first use, and explains how to fix a failure."""

from __future__ import annotations

import ctypes
import functools
from pathlib import Path

from ..errors import MissingPackageError
from . import abi

PATH = Path(__file__).with_name("libvoxel_layer.so")
REBUILD = "run: mmvoxel build"
# By CUDA's major version: the oldest GPU that it builds for, and the oldest driver that it runs on.
TOOLKIT_NEEDS = {11: ((3, 5), 450), 12: ((5, 0), 525), 13: ((7, 5), 580)}


def open_library(path: Path) -> ctypes.CDLL:
    def unusable(cause: str) -> ImportError:
        return MissingPackageError(f"mmvoxel's voxel_layer {cause}. To compile it, {REBUILD}")

    if not path.exists():
        raise unusable(f"is not built: {path} is missing")
    try:
        library = ctypes.CDLL(str(path))
        version = library.mmv_abi_version()
    except (OSError, AttributeError) as error:
        raise unusable(f"cannot be loaded ({error})") from error
    if version != abi.VERSION:
        raise unusable(f"is stale: {path} was not built from {abi.HEADER}")
    library.mmv_branch_workspace_bytes.restype = ctypes.c_int64
    library.mmv_last_error.restype = ctypes.c_char_p
    library.mmv_cuda_architectures.restype = ctypes.c_char_p
    return library


@functools.lru_cache(maxsize=None)
def library() -> ctypes.CDLL:
    return open_library(PATH)


def explain_failure(message: str, capability: tuple[int, int] | None = None) -> str:
    """Adds the remedy to a native error message. `capability` is the GPU's, if there is one."""
    if message == "built without CUDA":
        return (
            "mmvoxel was built without CUDA, because nvcc was not found or MMVOXEL_CUDA was 0. "
            f"Put nvcc on PATH or set CUDA_HOME; then, {REBUILD}"
        )
    toolkit = library().mmv_cuda_version() // 1000
    oldest_gpu, min_driver = TOOLKIT_NEEDS.get(toolkit, TOOLKIT_NEEDS[max(TOOLKIT_NEEDS)])
    older = f"point CUDA_HOME at an older toolkit, such as CUDA {toolkit - 1}"
    lacks_code = "no kernel image" in message or "PTX" in message
    if lacks_code and capability is not None and capability < oldest_gpu:
        return (
            f"{message}. mmvoxel was built with CUDA {toolkit}, which cannot build for this GPU "
            f"({capability[0]}.{capability[1]}). So {older}; then, {REBUILD}"
        )
    if lacks_code:
        built_for = library().mmv_cuda_architectures().decode()
        return (
            f"{message}. mmvoxel was built for {built_for}. To compile it for this machine's GPUs, "
            f"or those in TORCH_CUDA_ARCH_LIST, install a CUDA toolkit that has them and {REBUILD}"
        )
    if "driver version is insufficient" in message:
        return (
            f"{message}. mmvoxel was built with CUDA {toolkit}, which needs driver {min_driver} "
            f"or later. Update the driver. Or {older}; then, {REBUILD}"
        )
    return f"voxel_layer failed: {message}"
