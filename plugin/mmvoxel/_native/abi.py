"""Reads csrc/voxel_layer.h: its constants, its structs, and the array that each pointer takes."""

from __future__ import annotations

import re
import zlib
from ctypes import CFUNCTYPE, Structure, c_double, c_int64, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

_IN_WHEEL = Path(__file__).resolve().with_name("source")
SOURCE = _IN_WHEEL if _IN_WHEEL.exists() else _IN_WHEEL.parents[3]  # holds csrc/ and scripts/
HEADER = SOURCE / "csrc/voxel_layer.h"
VERSION = zlib.crc32(HEADER.read_bytes()) // 2
ArraySource = CFUNCTYPE(c_void_p, c_int64, c_int64)
_ELEMENTS = {
    "int32_t": torch.int32,
    "int64_t": torch.int64,
    "uint8_t": torch.bool,
    "float": torch.float32,
}


class Array(NamedTuple):
    """What a pointer's comment asks for. The top of the header has the notation."""

    shape: tuple[str | int, ...]
    dtype: torch.dtype | str  # or the name of the field that holds it
    is_optional: bool = False
    strides: str | None = None  # the field for them, if it need not be contiguous


def _array(element: str, comment: str) -> Array:
    optional, sizes, rest = re.findall(r"^(optional )?\[(.*?)\](.*)", comment, re.DOTALL)[0]
    shape = tuple(int(x) if x.isdigit() else x for x in re.findall(r"\w+", sizes))
    dtype, strides = re.match(r" of (wide dtype|\w*dtype)", rest), re.search(r"\w+_strides", rest)
    named = (dtype[1] if dtype else "dtype") if element == "void" else _ELEMENTS[element]
    return Array(shape, named, bool(optional), strides[0] if strides else None)


def _struct(name: str, body: str) -> Any:
    """Every field is 8 bytes wide. `arrays_` has the pointers that take a tensor."""
    fields, arrays = [], {}
    lines = re.findall(r"(?:const )?(\w+)([^;]*);(?: */\* (.*?)\*/)?", body, re.DOTALL)
    for element, declared, comment in lines:
        for field, length in re.findall(r"(\w+)(?:\[(\d)\])? *(?:,|$)", declared):
            kind: Any = c_double if element == "double" and "*" not in declared else c_int64
            fields.append((field, kind * int(length) if length else kind))
            if "*" in declared and not comment.startswith("host") and name != "context":
                arrays[field] = _array(element, comment)
    sizes = (size for array in arrays.values() for size in array.shape)
    names = frozenset([*dict(fields), *sizes])
    return type(f"mmv_{name}", (Structure,), dict(_fields_=fields, arrays_=arrays, names_=names))


def _enum(body: str) -> dict[str, int]:
    members = re.findall(r"MMV_(\w+)(?: = (\d+))?", body)
    return {name.lower(): int(value or at) for at, (name, value) in enumerate(members)}


_TEXT = HEADER.read_text()
STRUCTS = {
    name: _struct(name, body)
    for body, name in re.findall(r"typedef struct \{(.*?)\} mmv_(\w+);", _TEXT, re.DOTALL)
}
# A number in a shape is a size that stands for itself.
FIXED_SIZES = {
    size: size for struct in STRUCTS.values() for size in struct.names_ if isinstance(size, int)
}
OPS = {name: STRUCTS[args] for name, args in re.findall(r"X\((\w+), mmv_(\w+)\)", _TEXT)}
_ENUMS = {name: _enum(body) for name, body in re.findall(r"enum mmv_(\w+) \{([^}]*)", _TEXT)}
SIMD, REDUCTIONS = _ENUMS["simd"], _ENUMS["reduce"]
DTYPES = {getattr(torch, name): code for name, code in _ENUMS["dtype"].items()}
INDEX_DTYPES = {getattr(torch, name): code for name, code in _ENUMS["index_dtype"].items()}
# MMV_IOU is abi.IOU, and so on.
globals().update({name.upper(): code for each in _ENUMS.values() for name, code in each.items()})
if TYPE_CHECKING:

    def __getattr__(name: str) -> int: ...
