"""Reads published weights from a model hub, a folder or a file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..errors import InputError, MissingFileError
from ..extras import naming_extras
from ..safe_pickle import read_torch_file

HUB = "hf://"
_PATTERNS = ("*.safetensors", "*.pth", "*.pt", "pytorch_model.bin")


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name[len(HUB) :], "model.safetensors"))
    except Exception as error:  # its classes vary with its version and its HTTP client
        cause = str(error).strip().partition("\n")[0]
        raise MissingFileError(
            f"cannot download {name} ({cause}); set `pretrained` to a file or folder of its weights"
        ) from error


def _locate(name: str) -> Path:
    path = Path(os.path.expanduser(name))
    if path.is_file():
        return path
    for pattern in _PATTERNS:
        files = sorted(path.glob(pattern))
        if len(files) > 1:
            raise InputError(f"{path} has {files[0].name} and {files[1].name}; name one of them")
        if files:
            return files[0]
    raise MissingFileError(
        f"there are no weights at {name}; give a file, a folder with one, or {HUB}OWNER/MODEL"
    )


@naming_extras()
def read_pretrained(name: str) -> dict[str, Any]:
    """A state dict, from "hf://OWNER/MODEL" on Hugging Face, or from a folder or a file."""
    path = _download(name) if name.startswith(HUB) else _locate(name)
    if path.suffix == ".safetensors":
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        try:
            return load_file(str(path))
        except SafetensorError as error:
            raise InputError(f"{path} is damaged ({error}); download it again") from None
    with open(path, "rb") as file:
        content = read_torch_file(file, str(path))
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no state dict")
    return content.get("state_dict", content)
