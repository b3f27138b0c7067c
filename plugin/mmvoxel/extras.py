"""The packages that the core does not need, and how to install one that is missing."""

from __future__ import annotations

import contextlib
import platform
from typing import Iterator

from .errors import MissingPackageError

# The smallest extra of pyproject.toml that brings each module.
EXTRAS = {
    "tables": ("bs4", "pyarrow"),
    "formats": ("laspy", "lzf"),
    "maps": ("cv2", "matplotlib", "networkx", "PIL", "pyproj", "scipy", "shapely", "tqdm", "yaml"),
    "bags": ("mcap", "rosbags", "zstandard"),
    "odometry": ("kiss_icp",),
    "cameras": ("huggingface_hub", "safetensors", "simplejpeg", "torchvision"),
    "export": ("onnx", "onnxruntime", "onnxscript"),
}
# No extra brings these, as their versions must suit the user's project.
SEPARATE_PACKAGES = ("mmengine", "tensorboard")


def _command_for(extra: str) -> str:
    """A package cannot ask for other versions on an old glibc, so the command has to."""
    library, version = platform.libc_ver()
    glibc = tuple(map(int, version.split(".")[:2])) if library == "glibc" else (2, 28)
    if glibc >= (2, 28):
        return f"pip install 'mmvoxel[{extra}]'"
    # Or pip would compile the newest releases. The last onnxruntime before 2.27 needs numpy 1.
    command = f"pip install --prefer-binary 'mmvoxel[{extra}]'"
    return f"{command} 'numpy<2'" if extra == "export" and glibc < (2, 27) else command


def install_command(error: BaseException) -> str | None:
    """The command that mends an error, if it is that one of those packages is missing."""
    if not isinstance(error, ModuleNotFoundError):
        return None
    package = str(error.name).partition(".")[0]
    for extra, packages in EXTRAS.items():
        if package in packages:
            return _command_for(extra)
    return f"pip install {package}" if package in SEPARATE_PACKAGES else None


@contextlib.contextmanager
def naming_extras() -> Iterator[None]:
    """Adds that command to the error of a block, or of a function that this decorates."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = install_command(error)
        if command is None:
            raise
        raise MissingPackageError(f"{error}; run: {command}", name=error.name) from None
