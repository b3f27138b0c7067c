"""Opens pickles of plain and numpy values, and refuses any that would run other code."""

from __future__ import annotations

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .errors import InputError


def _dtype(description: str, *flags: Any) -> np.dtype:
    dtype = np.dtype(description, *flags)
    if dtype.kind not in "biufSU":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, and not of numbers or text")
    return dtype


def _from_buffer(
    data: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Literal["C", "F"]
) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def _scalar(dtype: np.dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype)[0].item() if data else ""


PLAIN_NAMES: dict[str, Any] = {
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),
    "builtins.bytes": lambda: b"",
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "collections.OrderedDict": OrderedDict,
    "numpy.core.multiarray._reconstruct": lambda *unused: np.empty(0),  # its state fills it
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.dtype": _dtype,
    "numpy.ndarray": None,  # only ever an argument of _reconstruct
}


class RefusedName(pickle.UnpicklingError):
    """The pickle names a function or a class that is not allowed."""


class PlainUnpickler(pickle.Unpickler):
    allowed = PLAIN_NAMES

    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core", "numpy.core").replace(
            "__builtin__", "builtins"
        )
        if key not in self.allowed:
            raise RefusedName(f"it names {module}.{name}")
        return self.allowed[key]


def read_plain_pickle(path: Path) -> Any:
    with open(path, "rb") as file:
        try:
            return PlainUnpickler(file).load()
        except Exception as error:  # a corrupt pickle can raise anything
            raise InputError(
                f"{path} is not a whole pickle of plain and numpy values: {error!s:.200}"
            ) from None
