"""Fills the header's structs by name. Every tensor is checked here before a kernel can see it."""

from __future__ import annotations

import functools
import math
from ctypes import Array, Structure, addressof, c_int64
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from . import abi
from .pages import MIN_HUGE_ELEMENTS, prefer_huge_pages
from .threads import contiguous

_TORCH_DTYPES = [*abi.DTYPES, *abi.INDEX_DTYPES]
# Old torch lacks these, and the kinds of tensor that they tell.
is_negated = getattr(Tensor, "is_neg", lambda tensor: False)
_is_zero = getattr(Tensor, "_is_zerotensor", lambda tensor: False)
_HAS_UNTYPED_STORAGE = hasattr(Tensor, "untyped_storage")


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not getattr(tensor, "is_nested", False)


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which elements of `dtype` are computed."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def in_dtype(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """As `tensor.to(dtype)`, which takes microseconds even when it has nothing to do."""
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


def empty(device: torch.device, *shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
    tensor = torch.empty(*shape or [()], dtype=dtype, device=device)  # a tuple takes longer
    if type(tensor) is not Tensor and not is_stored(tensor):
        raise ValueError(
            f"torch.empty gave a {type(tensor).__name__} with no memory for a kernel to fill; "
            "call mmvoxel outside the dispatch mode that makes these"
        )
    if math.prod(shape) >= MIN_HUGE_ELEMENTS and not tensor.is_cuda:
        prefer_huge_pages(tensor)
    return tensor


def is_stored(tensor: Tensor) -> bool:
    """Whether it has memory for its elements. A wrapper has none, and FSDP frees a weight's."""
    span = tensor.numel()  # from its first element to its last
    if span and not tensor.is_contiguous():
        span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    try:
        size = tensor.element_size()
        if _HAS_UNTYPED_STORAGE:
            held = tensor.untyped_storage().nbytes()
        else:
            held = len(tensor.storage()) * size
        return not span or (
            held >= (tensor.storage_offset() + span) * size and tensor.data_ptr() > 0
        )
    except RuntimeError:  # some wrappers will not even say
        return False


def check_stored(name: str, tensor: Tensor) -> None:
    """Even torch's own ops crash on a tensor with no memory. Autograd's zeros need none."""
    if not (is_stored(tensor) or _is_zero(tensor)):
        raise ValueError(
            f"{name} has no memory for its values, as when it is vectorized or its storage is "
            "freed; pass a plain tensor"
        )


class Arguments:
    """A struct and the sizes that its arrays share. It keeps alive all that it points to."""

    # Raises an error that gives the value. It runs only once a CPU's kernel has met a bad index.
    name_bad_index: Callable[[], None] | None = None

    def __init__(self, struct: Any, device: torch.device, /, **given: Any) -> None:
        self.struct, self.device = struct, device
        self.sizes: dict[Any, Any] = abi.FIXED_SIZES.copy()
        self._held: list[Any] = []
        if given:
            self._set(given)

    def set(self, **given: Any) -> None:
        """Takes inputs, numbers, and structs for pointers to them. Shapes fill the sizes."""
        self._set(given)

    def _set(self, given: dict[str, Any]) -> None:
        struct, sizes = self.struct, self.sizes
        arrays, names = struct.arrays_, struct.names_
        for name, value in given.items():
            if name in arrays:
                if value is not None or not arrays[name].is_optional:
                    setattr(struct, name, self._address(name, arrays[name], value))
            elif name not in names:
                raise TypeError(f"{type(struct).__name__} has no field {name!r}")
            elif isinstance(value, Arguments):
                sizes.update(value.sizes)
                setattr(struct, name, addressof(value.struct))
                self._held.append(value)
            elif sizes.setdefault(name, value) == value:
                setattr(struct, name, value)
            else:
                raise ValueError(f"{name} is {value}, but the tensors give {sizes[name]}")

    def point_to(self, name: str, memory: Structure | Array[Any], *owners: object) -> None:
        """For a field that the header marks "host"."""
        setattr(self.struct, name, addressof(memory))
        self._held += memory, owners

    def output(self, name: str, *last_sizes: int, into: Tensor | None = None) -> Tensor:
        """Allocates an array as the header describes it. `last_sizes` stand for its "..."."""
        array, sizes = self.struct.arrays_[name], self.sizes
        if into is None:
            shape = [sizes[x] if x in sizes else getattr(self.struct, x) for x in array.shape]
            into = empty(self.device, *shape, *last_sizes, dtype=self.dtype_of(array))
            self._held.append(into)
        elif self._address(name, array, into) != into.data_ptr():
            raise ValueError(f"{name} is an output, so it must be plain and contiguous")
        setattr(self.struct, name, into.data_ptr())
        return into

    def write_first_rows(self, name: str, buffer: Tensor) -> None:
        """For a contiguous buffer that may be longer than the output. Check its shape first."""
        if buffer.device != self.device or not is_stored(buffer) or is_negated(buffer):
            raise ValueError(f"{name} is an output, so it must be a plain tensor on {self.device}")
        setattr(self.struct, name, buffer.data_ptr())
        self._held.append(buffer)

    def dtype_of(self, array: abi.Array) -> torch.dtype:
        if not isinstance(array.dtype, str):
            return array.dtype
        if array.dtype == "wide dtype":
            return wide_dtype(_TORCH_DTYPES[self.sizes["dtype"]])
        return _TORCH_DTYPES[self.sizes[array.dtype]]

    def _address(self, name: str, array: abi.Array, tensor: object) -> int:
        """Of the tensor's values as the array must have them, which may take a copy."""
        if not isinstance(tensor, Tensor) or not is_dense(tensor):
            raise TypeError(f"{name} is {tensor!r:.60}, but it must be a dense tensor")
        if tensor.device != self.device:
            raise ValueError(f"{name} is on {tensor.device}, but the op runs on {self.device}")
        dtype, shape, struct, sizes = tensor.dtype, tensor.shape, self.struct, self.sizes
        if dtype is not array.dtype:
            field: Any = array.dtype
            codes = abi.INDEX_DTYPES if field == "index_dtype" else abi.DTYPES
            if field in struct.names_ and field not in sizes:
                sizes[field] = codes[dtype] if dtype in codes else min(codes.values())
                setattr(struct, field, sizes[field])
            if sizes.get(field, -1) != codes.get(dtype) and dtype is not self.dtype_of(array):
                raise TypeError(f"{name} has dtype {dtype}, but it must be {self.dtype_of(array)}")
        fits = len(shape) == len(array.shape)
        for axis, size in zip(array.shape, shape) if fits else ():
            if axis not in sizes:
                sizes[axis] = size
                setattr(struct, axis, size)  # type: ignore[arg-type]
            elif sizes[axis] != size:
                fits = False
        if not fits:
            wanted = ", ".join(str(sizes.get(axis, axis)) for axis in array.shape)
            raise ValueError(f"{name} has shape {tuple(shape)}, but it must be ({wanted})")
        if not is_stored(tensor):
            check_stored(name, tensor)
            tensor = torch.zeros(shape, dtype=dtype, device=self.device)
        elif is_negated(tensor):
            tensor = tensor.resolve_neg()
        if array.strides:
            setattr(self.struct, array.strides, tensor.stride())
        elif not tensor.is_contiguous():
            tensor = contiguous(tensor)
        self._held.append(tensor)
        return tensor.data_ptr()


class Clouds(Arguments):
    """An `mmv_clouds`. The struct that takes it gets its sizes, and `points` for their total."""

    def __init__(self, clouds: Sequence[Tensor], batched: bool) -> None:
        super().__init__(abi.STRUCTS["clouds"](), clouds[0].device)
        struct, samples, points = self.struct, len(clouds), 0
        table = _int64_array(2 * samples + 1)()  # the clouds' addresses, and then their starts
        for sample, cloud in enumerate(clouds):
            table[sample] = self._address("points", _CLOUD, cloud)
            table[samples + sample + 1] = points = points + self.sizes.pop("cloud_rows")
        self._held.append(table)
        struct.points = address = addressof(table)
        struct.starts, struct.samples = address + 8 * samples, samples
        self.sizes["coor_columns"] = struct.coor_columns = 4 if batched else 3
        self.sizes["points"] = points


_CLOUD = abi.Array(("cloud_rows", "channels"), "dtype")


@functools.lru_cache(maxsize=64)
def _int64_array(length: int) -> Any:
    """Cached, because ctypes would rebuild the array type after each garbage collection."""
    return c_int64 * length
