"""Finding and opening checkpoints of either runner."""

from __future__ import annotations

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..errors import InputError, MissingFileError


def latest_checkpoint(work_dir: str) -> str | None:
    """The last epoch's file that was written to its end."""
    by_epoch = {
        int(match[1]): path
        for path in Path(work_dir).glob("epoch_*.pth")
        for match in [re.fullmatch(r"epoch_(\d+)", path.stem)]
        if match and zipfile.is_zipfile(path)
    }
    return str(by_epoch[max(by_epoch)]) if by_epoch else None


def read_checkpoint(path: str) -> Any:
    if not Path(path).is_file():
        raise MissingFileError(f"there is no checkpoint {path}")
    try:
        return torch.load(path, map_location="cpu")
    except (RuntimeError, OSError, EOFError, KeyError, IndexError, pickle.UnpicklingError) as error:
        cause = (str(error) or type(error).__name__).splitlines()[0].partition(". ")[0]
        raise InputError(
            f"{path} is not a whole checkpoint ({cause}); pass a .pth file that train.py wrote"
        ) from None


def load_weights(model: nn.Module, path: str) -> None:
    """Every weight must be there and fit, since a skipped one would only show as a poor score."""
    checkpoint = read_checkpoint(path)
    try:
        model.load_state_dict(checkpoint.get("state_dict", checkpoint))
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()[:300]
        raise InputError(
            f"{path} does not fit the config's model; use the config that trained it. {cause}"
        ) from None
