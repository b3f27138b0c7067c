"""The packages that the core does not need, and how to install one that is missing."""

from __future__ import annotations

import contextlib
from typing import Iterator

from .errors import MissingPackageError

# The smallest extra of pyproject.toml that brings each module.
EXTRAS = {
    "tables": ("bs4", "pyarrow"),
    "formats": ("laspy", "lzf"),
    "maps": ("cv2", "matplotlib", "networkx", "PIL", "pyproj", "scipy", "shapely", "tqdm", "yaml"),
    "bags": ("mcap", "rosbags", "zstandard"),
    "cameras": ("huggingface_hub", "safetensors", "simplejpeg", "torchvision"),
    "export": ("onnx", "onnxruntime", "onnxscript"),
}
# No extra brings these, as their versions must suit the user's project.
SEPARATE_PACKAGES = ("mmengine", "tensorboard")


def install_command(error: BaseException) -> str | None:
    """The command that mends an error, if it is that one of those packages is missing."""
    if not isinstance(error, ModuleNotFoundError):
        return None
    package = str(error.name).partition(".")[0]
    for extra, packages in EXTRAS.items():
        if package in packages:
            return f"pip install 'mmvoxel[{extra}]'"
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
