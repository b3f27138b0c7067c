"""`MinkowskiEngine.utils`: quantizing, collating and initializing."""

from __future__ import annotations

from numbers import Real
from typing import Any, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.types import Device

from .manager import distinct_cells


def _as_tensor(values: np.ndarray | Tensor) -> Tensor:
    """torch takes no reversed array."""
    return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, order="C"))


def kaiming_normal_(tensor: Tensor, *args: Any, **options: Any) -> Tensor:
    """A kernel with one tap has its fans the other way round, as in the original."""
    as_in_torch = tensor.permute(2, 1, 0) if tensor.dim() == 3 else tensor
    torch.nn.init.kaiming_normal_(as_in_torch, *args, **options)
    return tensor


def fnv_hash_vec(arr: np.ndarray) -> np.ndarray:
    hashed = np.full(len(arr), 14695981039346656037, np.uint64)
    for column in arr.astype(np.uint64).T:
        hashed = hashed * np.uint64(1099511628211) ^ column
    return hashed


def sparse_quantize(
    coordinates: Any,
    features: np.ndarray | Tensor | None = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Device = "cpu",
) -> Any:
    """A cell keeps its first point. One whose points have different labels gets `ignore_label`."""
    is_numpy, places = isinstance(coordinates, np.ndarray), coordinates
    if quantization_size is not None and np.any(np.asarray(quantization_size) != 1):
        # In the input's own library, whose precision decides the cells.
        as_divisor: Any = np.asarray if is_numpy else torch.as_tensor
        is_number = isinstance(quantization_size, Real)
        places = places / (quantization_size if is_number else as_divisor(quantization_size))
    cells, found = distinct_cells(
        _as_tensor(places.astype(float) if is_numpy else places).to(device)
    )
    if return_maps_only:
        return tuple(found) if return_inverse else found.rows

    def first_of(values: np.ndarray | Tensor) -> Any:
        rows = found.rows.cpu()
        return values[rows if isinstance(values, Tensor) else rows.numpy()]

    maps: list[Any] = [cells]
    if return_index:
        maps.append(found.rows)
    if return_inverse:
        maps.append(found.inverse)
    values = [] if features is None else [first_of(features)]
    if labels is not None:
        given = _as_tensor(labels).to(device)
        differs = given != given[found.rows][found.inverse]
        values.append(first_of(labels.long() if isinstance(labels, Tensor) else labels))
        values[-1][found.inverse[differs].cpu().numpy()] = ignore_label
        maps = [each.cpu().numpy() for each in maps] if is_numpy else maps
    return (maps[0], *values, *maps[1:]) if values or maps[1:] else cells


def batched_coordinates(
    coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Device = None
) -> Tensor:
    places = [_as_tensor(each) for each in coords]
    if not dtype.is_floating_point:
        places = [each.floor() if each.is_floating_point() else each for each in places]
    rows = [
        torch.nn.functional.pad(x, (1, 0), value=sample).to(dtype)
        for sample, x in enumerate(places)
    ]
    return torch.cat(rows).to("cpu" if device is None else device)


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Any = None,
    dtype: torch.dtype = torch.int32,
    device: Device = None,
) -> tuple[Any, ...]:
    cells = batched_coordinates(
        coords, dtype, _as_tensor(coords[0]).device if device is None else device
    )
    joined: list[Any] = [cells, torch.cat(list(map(_as_tensor, feats)))]
    if labels is not None:
        are_arrays = isinstance(labels[0], (np.ndarray, Tensor))
        joined.append(torch.cat(list(map(_as_tensor, labels))) if are_arrays else list(labels))
    return tuple(joined)


def batch_sparse_collate(
    data: Sequence[Any], dtype: torch.dtype = torch.int32, device: Device = None
) -> tuple[Any, ...]:
    coords, feats, *labels = zip(*data)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)
