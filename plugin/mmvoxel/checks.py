"""Argument checks. The native code does not repeat them."""

from __future__ import annotations

import operator
from numbers import Real
from typing import Any, Sequence, Union

import torch
from torch import Tensor

from ._native import abi, tracing
from ._native.arguments import check_stored, is_dense, is_stored
from ._native.operator import MAX_ROWS
from .errors import InputError

Points = Union[Tensor, Sequence[Tensor]]

LARGEST_INDEX = 2**31 - 1
MAX_POINTS = MAX_ROWS
MAX_SAMPLES = 2**16
_CPU = torch.device("cpu")
_INTEGERS = (torch.int32, torch.int64, torch.int16, torch.int8, torch.uint8)


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        if type(value).__module__ == "torch.fx.proxy":
            raise tracing.refusal("torch.fx.symbolic_trace")
        raise TypeError(
            f"{name} is a {type(value).__name__}, but it must be a torch.Tensor; "
            "use torch.as_tensor"
        )
    if not (value.is_cuda or value.device == _CPU) or not is_dense(value):
        kind = "nested" if getattr(value, "is_nested", False) else value.layout
        raise ValueError(
            f"{name} is a {kind} tensor on {value.device}, but mmvoxel takes dense tensors on the "
            "CPU or on CUDA"
        )
    if tracing.is_plain(value) and not is_stored(value):
        check_stored(name, value)


def check_floats(name: str, value: Tensor) -> None:
    check_tensor(name, value)
    if value.dtype not in abi.DTYPES:
        raise TypeError(
            f"{name} has dtype {value.dtype}, but it must be float16, bfloat16, float32 or "
            f"float64; use {name}.float()"
        )


def check_size(name: str, count: int, limit: int = MAX_POINTS) -> None:
    is_over = count > limit  # in a graph, it may be a symbol
    if is_over is not False and tracing.is_known(is_over):
        raise ValueError(
            f"{count:,} {name} are more than the limit of {limit:,} per call; use fewer"
        )


def check_features(name: str, value: Tensor) -> None:
    check_floats(name, value)
    if value.dim() != 2:
        raise ValueError(f"{name} has shape {tuple(value.shape)}, but it must be (rows, channels)")
    check_size(f"rows of {name}", value.shape[0])


def has_shape(value: Tensor, shape: Sequence[int | None]) -> bool:
    """None in `shape` means any size."""
    actual = value.shape
    if not tracing.is_compiling() and actual == shape:
        return True
    return len(actual) == len(shape) and all(
        size is None or tracing.is_same_size(size, found) for size, found in zip(shape, actual)
    )


def check_shape(name: str, value: Tensor, shape: Sequence[int | None], like: Tensor) -> None:
    """Checks the shape, where None means any size, and that `value` is on the device of `like`."""
    if not has_shape(value, shape):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} has shape {tuple(value.shape)}, but it must be ({wanted})")
    if value.device != like.device:
        raise ValueError(f"{name} is on {value.device}, but the other input is on {like.device}")


def as_indices(name: str, value: Tensor, shape: Sequence[int | None], like: Tensor) -> Tensor:
    """Checks and converts to int32. Larger values are clamped, so that they stay out of range."""
    check_tensor(name, value)
    if value.dtype not in _INTEGERS:
        raise TypeError(f"{name} has dtype {value.dtype}, but it must hold integers")
    check_shape(name, value, shape, like)
    if value.dtype == torch.int64:
        value = value.clamp(-1, LARGEST_INDEX)
    return value.int()


def as_coors(
    value: Tensor, shape: Sequence[int | None], like: Tensor, name: str = "coors"
) -> Tensor:
    """Checks and converts to int32. Larger values are refused, since clamping would merge cells."""
    coors = as_indices(name, value, shape, like)
    if value.dtype == torch.int64 and tracing.is_compiling():
        tracing.check_in_graph(value <= LARGEST_INDEX, f"the cells in {name} must fit in int32")
    elif value.dtype == torch.int64 and value.numel() and int(value.max()) > LARGEST_INDEX:
        raise ValueError(f"{name} holds {int(value.max()):,}, but cells must fit in int32")
    return coors


def as_clouds(points: Points, name: str = "points") -> tuple[list[Tensor], bool]:
    """Checks `points`. Returns a list of clouds, and whether they were given as a list."""
    if not isinstance(points, (list, tuple)):
        _check_cloud(name, points)
        check_size(name, points.shape[0])  # type: ignore[union-attr]
        return [points], False  # type: ignore[list-item]
    if not points:
        raise ValueError(
            f"{name} is an empty list, but a batch needs a cloud; an empty cloud is (0, C)"
        )
    check_size("clouds", len(points), MAX_SAMPLES)
    first = points[0]
    for sample, cloud in enumerate(points):
        _check_cloud(f"{name}[{sample}]", cloud)
        kind = cloud.shape[1], cloud.dtype, cloud.device
        if kind != (first.shape[1], first.dtype, first.device):
            raise ValueError(
                f"{name}[{sample}] has {_describe(cloud)}, but {name}[0] has {_describe(first)}; "
                "the clouds of a batch must agree"
            )
    check_size(name, sum(cloud.shape[0] for cloud in points))
    return list(points), True


def _describe(cloud: Tensor) -> str:
    return f"{cloud.shape[1]} columns of {cloud.dtype} on {cloud.device}"


def _check_cloud(name: str, cloud: Any) -> None:
    check_floats(name, cloud)
    if cloud.dim() != 2 or cloud.shape[1] < 3:
        raise ValueError(
            f"{name} has shape {tuple(cloud.shape)}, but it must be (N, 3 or more) with "
            "x, y, z first" + ("; pass a batch as a list of clouds" if cloud.dim() == 3 else "")
        )


def is_whole(value: object) -> bool:
    return not isinstance(value, bool) and (isinstance(value, int) or hasattr(value, "__index__"))


def as_extents(name: str, value: object, axes: int, minimum: int) -> list[int]:
    """Returns one int per axis, from a single number or from a sequence, array or tensor."""
    values: Any = value.tolist() if hasattr(value, "tolist") else value
    values = values if isinstance(values, Sequence) else [values] * axes
    if (
        len(values) != axes
        or not all(isinstance(each, Real) or is_whole(each) for each in values)
        or not all(minimum <= each <= 2**30 and each == int(each) for each in values)
    ):
        raise InputError(
            f"{name} is {value!r}, but it must be {axes} whole numbers from {minimum} to 2^30"
        )
    return [int(each) for each in values]


def as_cap(name: str, value: int | None, optional: bool = True) -> int:
    """Returns a positive int. If `optional`, None and mmcv's -1 give the largest int32: no cap."""
    if optional and (value is None or value == -1):
        return LARGEST_INDEX
    if value is None or not is_whole(value) or value < 1:
        raise InputError(
            f"{name} is {value!r}, but it must be a whole number of at least 1"
            + (", or None for no cap" if optional else "")
        )
    return min(value if isinstance(value, int) else operator.index(value), LARGEST_INDEX)
