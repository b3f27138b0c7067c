"""`bev_pool_ext` of MapTR, both BEVFusions, OpenPCDet and FlashOCC, and `bev_pool_v2_ext`.

Their callers sort the rows, and list the intervals that share a cell.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
from torch import Tensor

from ..._native.arguments import in_dtype, wide_dtype
from ..._native.launch import Call
from ...checks import check_floats, check_shape
from ...ops.bev import cell_rows
from ...ops.grouping import check_rows
from ...ops.rows import gather_rows
from ..shims import Functions, Shim, by_name


def sum_intervals(
    rows: Tensor,
    out: Tensor,
    lengths: Tensor | None,
    starts: Tensor,
    products: Any = None,
    check_ranks: Callable[[], None] = lambda: None,
    **given: Any,
) -> None:
    """`given` are fields of `mmv_intervals_args`, and `products` is its last two."""
    call = Call("sum_intervals", rows.device, input=rows, lengths=lengths, starts=starts, **given)
    call.output("output", into=out.view(out.shape[:-1].numel(), out.shape[-1]))
    if products:
        call.set(others=products[0])
        call.output("weight_gradients", into=products[1])
    ends = call.sizes["entries"] + 1

    def name_bad_index() -> None:
        check_ranks()
        bounds = [starts + 1] if lengths is None else [lengths, starts + lengths]
        for each in (starts, *bounds):
            check_rows("an interval", each, ends, of="ends")

    call.name_bad_index = name_bad_index
    call.run()


def bev_pool_forward(
    feats: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, *sizes: int, **rules: Any
) -> Tensor:
    """(B, D, H, W, C)."""
    check_floats("feats", feats)
    grid = list(map(int, sizes))
    rows = cell_rows(coords, grid, feats, rules.pop("is_x_first", False))
    out = feats.new_zeros(*grid, feats.shape[-1])
    sum_intervals(feats, out, lengths, starts, output_rows=rows, input_count=len(rows), **rules)
    return out


def bev_pool_backward(
    gradient: Tensor,
    coords: Tensor,
    lengths: Tensor,
    starts: Tensor,
    *sizes: int,
    is_x_first: bool = False,
) -> Tensor:
    grid = list(map(int, sizes))
    check_floats("the gradient", gradient)
    check_shape("the gradient", gradient, (*grid, None), gradient)
    rows = cell_rows(coords, grid, gradient, is_x_first)
    return gather_rows(gradient.detach().flatten(0, 3), rows[:, None], None, None)


def _bev_max_pool_backward(
    gradient: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, *sizes: int
) -> Tensor:
    """The original is not given the features, and so a cell's first row gets its gradient."""
    found = gradient.new_zeros(len(coords), gradient.shape[-1])
    rows = cell_rows(coords, list(map(int, sizes)), gradient, is_x_first=True)
    own = torch.arange(len(coords), dtype=torch.int32, device=coords.device)
    sum_intervals(gradient.flatten(0, 3), found, None, starts, input_rows=rows, output_rows=own)
    return found


def _probe(functions: Functions, device: torch.device) -> Tensor:
    zeros = torch.zeros(1, 4, dtype=torch.int32, device=device)
    return functions["bev_pool_forward"](
        zeros + 2.0, zeros, zeros[0, :1] + 1, zeros[0, :1], 1, 1, 1, 1
    )


def _depths(depth: Tensor, feat: Tensor, grid: Tensor, *ranks: Tensor) -> dict[str, Any]:
    def check_ranks() -> None:
        check_rows("ranks_depth", ranks[0], depth.numel(), of="depths")
        check_rows("ranks_feat", ranks[1], feat.shape[:-1].numel(), of="pixels")
        check_rows("ranks_bev", ranks[2], grid.shape[:-1].numel(), of="cells")

    weights = in_dtype(depth.flatten(), wide_dtype(feat.dtype))
    return dict(weights=weights, weight_rows=ranks[0], check_ranks=check_ranks)


def bev_pool_v2_forward(depth: Tensor, feat: Tensor, out: Tensor, *ranks: Tensor) -> None:
    _, pixels, cells, lengths, starts = ranks
    given = dict(input_rows=pixels, output_rows=cells, **_depths(depth, feat, out, *ranks))
    sum_intervals(feat.flatten(0, -2), out, lengths, starts, **given)


def bev_pool_v2_backward(gradient: Tensor, *tensors: Tensor) -> None:
    """Here the rows of an interval share a pixel."""
    for_depth, for_feat, depth, feat, *ranks = tensors
    _, pixels, cells, lengths, starts = ranks
    given = dict(input_rows=cells, output_rows=pixels, **_depths(depth, feat, gradient, *ranks))
    products = feat.flatten(0, -2), for_depth.view(-1)
    sum_intervals(gradient.flatten(0, -2), for_feat, lengths, starts, products, **given)


_V2 = by_name(bev_pool_v2_forward, bev_pool_v2_backward)
_IN_FLASHOCC: Functions = {
    "bev_sum_pool_forward": functools.partial(bev_pool_forward, is_x_first=True),
    "bev_sum_pool_backward": functools.partial(bev_pool_backward, is_x_first=True),
    "bev_max_pool_forward": functools.partial(
        bev_pool_forward, is_x_first=True, takes_maximum=True
    ),
    "bev_max_pool_backward": _bev_max_pool_backward,
}
SHIMS = [
    Shim("bev_pool_ext", "bev_pool", by_name(bev_pool_forward, bev_pool_backward), (), _probe),
    Shim(
        "bev_pool_ext",
        "sum and max pooling",
        _IN_FLASHOCC,
        fits=lambda extension: bool(extension.functions_called() & _IN_FLASHOCC.keys()),
    ),
    Shim(
        "bev_pool_v2_ext", "bev_pool_v2", {**_V2, "bev_pool_v2_backward_opt": bev_pool_v2_backward}
    ),
]
