"""The sparse functions of spconv 1, which the forks and mmcv both carry, on our kernels.

Their Python keeps the `pairs` tensor by key and saves it for the backward pass, but never reads
it. So ours holds our own tables, end to end.
"""

from __future__ import annotations

import math
from typing import Any, Sequence

import torch
from torch import Tensor

from ...checks import as_coors, as_extents, check_features, check_floats, check_shape
from ...errors import MissingOpError
from ...ops.convolution import weight_gradient
from ...ops.kernel_map import KernelMap
from ...ops.neighbours import find_neighbours
from ...sparse.apply_map import convolve_rows, max_pool_rows
from ...sparse.module import make_window
from ..shims import Functions, Shim, by_name, gradients_of

# Flags for what `pairs` holds besides the table. Their sum is its number of trailing axes of size
# 1, which can be read without waiting for the device.
_INVERSE, _FIRST_ROWS = 1, 2


def _pack(kernel_map: KernelMap) -> Tensor:
    parts: list[Any] = [kernel_map.table.view(-1), kernel_map.order]
    taps, flags = kernel_map.table.shape[1], 0
    if not kernel_map.inverse_mirrored:
        parts += [kernel_map.inverse.view(-1), kernel_map.inverse_order]
        flags |= _INVERSE
    if kernel_map.first_inputs is not None:
        parts.append(kernel_map.first_inputs)
        flags |= _FIRST_ROWS
    entries = sum(map(len, parts))
    padding = kernel_map.table.new_empty(-entries % taps)
    return torch.cat([*parts, padding]).view(taps, -(-entries // taps), *[1] * flags)


def _unpack(
    pairs: Tensor,
    counts: Tensor,
    features: Tensor,
    other_rows: int,
    inverse: int = 0,
    subm: int = 0,
) -> KernelMap:
    """The kernel map that reads these features."""
    check_features("features", features)
    inputs, outputs = (other_rows, len(features)) if inverse else (len(features), other_rows)
    taps, flags = pairs.shape[0], pairs.dim() - 2
    has_inverse = flags & _INVERSE
    sizes = [outputs * taps, outputs]
    if has_inverse:
        sizes += [inputs * taps, inputs]
    if flags & _FIRST_ROWS:
        sizes.append(inputs)
    if not (0 <= pairs.numel() - sum(sizes) < taps and (has_inverse or inputs == outputs)):
        raise ValueError(
            f"the neighbour table was not made for {inputs} input and {outputs} output rows; give "
            "each set of cells an indice_key of its own"
        )
    check_shape("indice_pairs", pairs, pairs.shape, features)
    parts = pairs.view(-1)[: sum(sizes)].split_with_sizes(sizes)
    forward = parts[0].view(outputs, taps), parts[1]
    backward = (parts[2].view(inputs, taps), parts[3]) if has_inverse else forward
    first_rows = parts[-1] if flags & _FIRST_ROWS else None
    kernel_map = KernelMap(*forward, *backward, False, not has_inverse, first_rows)
    if first_rows is not None and subm and not inverse:  # the centre is the tap with most pairs
        kernel_map = kernel_map._replace(first_outputs=first_rows, centre=int(counts.argmax()))
    return kernel_map.inverted() if inverse else kernel_map


def get_indice_pairs(
    indices: Tensor,
    batch_size: int | Tensor,
    out_shape: Sequence[Any],
    spatial_shape: Sequence[Any],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    out_padding: Sequence[int],
    subm: int,
    transpose: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output's indices, `pairs`, and the number of pairs at each tap."""
    if any(out_padding):
        raise MissingOpError(f"output_padding is {out_padding}, but mmvoxel takes only 0")
    axes = len(kernel_size)
    sizes = (tuple(map(int, each)) for each in (kernel_size, stride, padding, dilation))
    window = make_window(bool(subm), bool(transpose), axes, *sizes)
    shape = as_extents("spatial_shape", spatial_shape, axes, 1)
    cells = as_coors(indices, (None, 1 + axes), indices, "indices")
    (found,) = find_neighbours(cells, int(batch_size), shape, (window,))
    counts = (found.kernel_map.table >= 0).sum(0, dtype=torch.int32)
    return found.out_indices, _pack(found.kernel_map), counts


def get_indice_pairs_with_grid(indices: Tensor, grid: Tensor, *geometry: Any) -> Any:
    """The grid is working memory, which our tables do not need."""
    return get_indice_pairs(indices, *geometry)


def _used_weights(filters: Tensor, features: Tensor, taps: int) -> Tensor:
    """(taps, in, out). Cylinder3D runs a kernel on a smaller one's table, and so uses a part."""
    check_floats("filters", filters)
    by_tap = filters.detach().flatten(0, -3)
    check_shape("filters", by_tap, (None, features.shape[1], None), features)
    if len(by_tap) < taps:
        raise ValueError(
            f"a kernel of {len(by_tap)} taps was given a neighbour table of {taps}; give this "
            "layer an indice_key of its own"
        )
    return by_tap[:taps]


def indice_conv(
    features: Tensor,
    filters: Tensor,
    pairs: Tensor,
    counts: Tensor,
    outputs: int,
    inverse: int,
    subm: int,
) -> Tensor:
    kernel_map = _unpack(pairs, counts, features, int(outputs), inverse, subm)
    weights = _used_weights(filters, features, len(pairs))
    return convolve_rows(features.detach(), weights, kernel_map)


def fused_indice_conv(features: Tensor, filters: Tensor, bias: Tensor, *rest: Any) -> Tensor:
    return indice_conv(features, filters, *rest).add_(bias.detach())


def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    gradient: Tensor,
    pairs: Tensor,
    counts: Tensor,
    inverse: int,
    subm: int,
) -> tuple[Tensor, Tensor]:
    kernel_map = _unpack(pairs, counts, features, len(gradient), inverse, subm)
    features, weights = features.detach(), _used_weights(filters, features, len(pairs))
    check_shape("the gradient", gradient, (None, weights.shape[2]), features)
    gradient = gradient.detach().to(features.dtype)
    for_features = convolve_rows(gradient, weights.transpose(1, 2), kernel_map.inverted())
    if kernel_map.first_inputs is None and kernel_map.first_outputs is None:
        for_weights = weight_gradient(features, gradient, weights, kernel_map)  # (taps, in, out)
    else:
        (for_weights,) = gradients_of(
            lambda leaf: convolve_rows(features, leaf, kernel_map), [weights], gradient
        )
    unused = math.prod(filters.shape[:-2]) - len(pairs)
    if unused:
        for_weights = torch.cat([for_weights, for_weights.new_zeros(unused, *weights.shape[1:])])
    return for_features, for_weights.reshape(filters.shape)


def indice_maxpool(features: Tensor, pairs: Tensor, counts: Tensor, outputs: int) -> Tensor:
    kernel_map = _unpack(pairs, counts, features, int(outputs))
    return max_pool_rows(features.detach(), kernel_map, as_spconv=True)


def indice_maxpool_backward(
    features: Tensor, pooled: Tensor, gradient: Tensor, pairs: Tensor, counts: Tensor
) -> Tensor:
    kernel_map = _unpack(pairs, counts, features, len(gradient))
    return gradients_of(lambda x: max_pool_rows(x, kernel_map, True), [features], gradient)[0]


def _probe(functions: Functions, device: torch.device) -> Tensor:
    indices = torch.tensor([[0, 1, 1, 1], [0, 1, 1, 2]], dtype=torch.int32, device=device)
    geometry = [4] * 3, [4] * 3, [3] * 3, [1] * 3, [1] * 3, [1] * 3, [0] * 3
    return functions["get_indice_pairs_3d"](indices, 1, *geometry, 1, 0)[2]


_BY_DTYPE = (
    indice_conv,
    indice_conv_backward,
    fused_indice_conv,
    indice_maxpool,
    indice_maxpool_backward,
)
_IN_FORKS: Functions = {
    **{f"get_indice_pairs_{axes}d": get_indice_pairs for axes in (2, 3)},
    **{f"get_indice_pairs_grid_{axes}d": get_indice_pairs_with_grid for axes in (2, 3)},
    **{f"{each.__name__}_{dtype}": each for each in _BY_DTYPE for dtype in ("fp32", "half")},
}
_IN_MMCV: Functions = {
    **{f"get_indice_pairs_{axes}d_forward": get_indice_pairs for axes in (2, 3)},
    **{f"get_indice_pairs_{axes}d_backward": get_indice_pairs_with_grid for axes in (2, 3)},
    **{f"{x.__name__}_forward": x for x in (indice_conv, fused_indice_conv, indice_maxpool)},
    **by_name(indice_conv_backward, indice_maxpool_backward),
}
SHIMS = [
    Shim("sparse_conv_ext", "sparse convolution", _IN_FORKS, _IN_FORKS, _probe),
    Shim("_ext", "sparse convolution", _IN_MMCV),
]
