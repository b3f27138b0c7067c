"""`MinkowskiEngine.utils`: quantizing, collating and initializing."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import torch
from torch import Tensor

from ....ops.scatter import reduce_groups
from .manager import distinct_cells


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
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
) -> Any:
    """A cell keeps its first point. One whose points have different labels gets `ignore_label`."""
    places: Any = torch.as_tensor(coordinates).to(device)
    if np.isscalar(quantization_size):
        places = places if quantization_size == 1 else places / quantization_size
    elif quantization_size is not None:  # numpy would divide by a list in float64
        exact = torch.float64 if isinstance(coordinates, np.ndarray) else torch.float32
        places = places / torch.as_tensor(quantization_size, dtype=exact, device=device)
    cells, found = distinct_cells(places)
    if return_maps_only:
        return tuple(found) if return_inverse else found.rows

    def first_of(values: Any) -> Any:
        return values[
            found.rows.to(values.device) if isinstance(values, Tensor) else found.rows.cpu().numpy()
        ]

    results = [first_of(each) for each in (features, labels) if each is not None]
    if labels is not None:
        given = torch.as_tensor(labels).to(device)
        differs = (given != given[found.rows][found.inverse]).float().view(-1, 1)
        is_mixed = reduce_groups(differs, found.inverse, len(cells), "sum")[:, 0] > 0
        results[-1][is_mixed.cpu().numpy()] = ignore_label
        cells = cells if isinstance(coordinates, Tensor) else cells.cpu().numpy()  # type: ignore[assignment]
    results += [*[found.rows] * return_index, *[found.inverse] * return_inverse]
    return (cells, *results) if results else cells


def batched_coordinates(
    coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> Tensor:
    places = [torch.as_tensor(each) for each in coords]
    if not dtype.is_floating_point:
        places = [each.floor() if each.is_floating_point() else each for each in places]
    rows = [
        torch.nn.functional.pad(x, (1, 0), value=sample).to(dtype)
        for sample, x in enumerate(places)
    ]
    return torch.cat(rows).to(device or "cpu")


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Any = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    cells = batched_coordinates(coords, dtype, device or torch.as_tensor(coords[0]).device)
    joined: list[Any] = [cells, torch.cat(list(map(torch.as_tensor, feats)))]
    if labels is not None:
        are_arrays = isinstance(labels[0], (np.ndarray, Tensor))
        joined.append(torch.cat(list(map(torch.as_tensor, labels))) if are_arrays else list(labels))
    return tuple(joined)


def batch_sparse_collate(
    data: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> tuple[Any, ...]:
    coords, feats, *labels = zip(*data)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)
