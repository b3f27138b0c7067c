"""SphereFormer's `sptr_cuda`: attention among the points of each window, as a list of pairs.

Values are (N, heads, C), a table of position encodings is (L, 3, heads, C), and `places` are each
pair's (M, 3) rows in it. Some functions get these with their axes in another order.

Each is made of several gathers and products, so it is slower than the original's one kernel.
"""

from __future__ import annotations

import functools
from typing import Callable, Iterator, Sequence

import torch
from torch import Tensor

from ...ops.rows import gather_rows, scatter_rows
from ..shims import Functions, Shim, fill, gradients_of, with_numbers

_CHUNK = 2**23  # elements; a sweep has millions of pairs, and their channels would not fit at once


def _chunks(pairs: int, like: Tensor) -> Iterator[slice]:
    step = max(1, _CHUNK // like.shape[1:].numel())
    return (slice(start, start + step) for start in range(0, pairs, step))


def _rows_first(given: Sequence[Tensor]) -> list[Tensor]:
    """From values of (heads, C, N), or a table of (heads, C, 3, L)."""
    return [each.permute(*range(each.dim() - 1, 1, -1), 0, 1).contiguous() for each in given]


def _summed(values: Tensor, rows: Tensor) -> Tensor:
    """The sum of the values at each line of `rows`, which is (M,) or (M, K)."""
    found = gather_rows(values.flatten(1), rows.int().view(len(rows), -1), None, None)
    return found.view(len(rows), *values.shape[1:])


def _encodings(table: Tensor, places: Tensor) -> Tensor:
    axes = torch.arange(3, dtype=places.dtype, device=places.device)
    return _summed(table.flatten(0, 1), (3 * places + axes).contiguous())


def _queries(offsets: Tensor, keys: Tensor) -> Tensor:
    pairs = torch.arange(len(keys), device=keys.device)
    return torch.bucketize(pairs, offsets[1:].long(), right=True)


def _scores(
    q: Tensor, k: Tensor, *tables: Tensor, pairs: Sequence[Tensor], with_product: bool
) -> Tensor:
    """(M, heads), for `pairs` of queries, keys and, if there are tables, places."""
    ends = _summed(q, pairs[0]), _summed(k, pairs[1])
    terms = [end * _encodings(table, pairs[2]) for end, table in zip(ends, tables)]
    if with_product:
        terms.append(ends[0] * ends[1])
    return sum(terms[1:], terms[0]).sum(2)


def _mixed(
    weights: Tensor, v: Tensor, *table: Tensor, pairs: Sequence[Tensor], count: int
) -> Tensor:
    """(count, heads * C): for each query, the weighted sum of its keys' values."""
    values = _summed(v, pairs[1])
    if table:
        values = values + _encodings(table[0], pairs[2])
    weighted = (weights[:, :, None] * values).flatten(1)
    return scatter_rows(weighted, pairs[0].int()[:, None], None, None, count)


def _write_scores(
    given: Sequence[Tensor], pairs: Sequence[Tensor], out: Tensor, with_product: bool
) -> None:
    """The inputs come with their rows on the last axis, and `out` is (heads, M)."""
    given = _rows_first(given)
    for part in _chunks(len(pairs[0]), given[0]):
        found = _scores(*given, pairs=[x[part] for x in pairs], with_product=with_product)
        out[:, part] = found.T


def _add_score_gradients(
    given: Sequence[Tensor], pairs: Sequence[Tensor], gradient: Tensor, outs: Sequence[Tensor]
) -> None:
    for part in _chunks(len(gradient), given[0]):
        own = [each[part] for each in pairs]
        scores = functools.partial(_scores, pairs=own, with_product=len(given) == 2)
        for out, found in zip(outs, gradients_of(scores, given, gradient[part])):
            out += found


def _add_mixed(
    weights: Tensor, given: Sequence[Tensor], pairs: Sequence[Tensor], out: Tensor
) -> None:
    for part in _chunks(len(weights), out):
        found = _mixed(weights[part], *given, pairs=[x[part] for x in pairs], count=len(out))
        out += found.view(out.shape)


def _add_mixed_gradients(
    weights: Tensor,
    given: Sequence[Tensor],
    pairs: Sequence[Tensor],
    gradient: Tensor,
    outs: Sequence[Tensor],
) -> None:
    """`given` comes with its rows on the last axis."""
    given = _rows_first(given)
    for part in _chunks(len(weights), gradient):
        mixed = functools.partial(_mixed, pairs=[x[part] for x in pairs], count=len(gradient))
        found = gradients_of(mixed, [weights[part], *given], gradient.flatten(1))
        outs[0][part] = found[0]
        for out, each in zip(outs[1:], found[1:]):
            out += each


def precompute_all(counts: Tensor, starts: Tensor, pair_starts: Tensor, *outs: Tensor) -> None:
    """Lists each window's pairs, by query and then by key, and each point's first as either."""
    points, pairs = (torch.arange(len(each), device=counts.device) for each in outs[1:3])
    windows = _queries(starts, points)
    ranks, firsts = points - starts[windows], pair_starts[windows]
    as_query = firsts + ranks * counts[windows]
    queries = torch.bucketize(pairs, as_query, right=True) - 1
    keys = starts[windows][queries] + pairs - as_query[queries]
    fill(outs, [as_query, firsts + ranks, queries, keys])


def attention_step1_forward(
    q: Tensor, k: Tensor, queries: Tensor, keys: Tensor, out: Tensor
) -> None:
    _write_scores([q, k], [queries, keys], out, with_product=True)


def attention_step1_backward(gradient: Tensor, *rest: Tensor) -> None:
    queries, _, keys, _, q, k, *outs = rest
    _add_score_gradients([q, k], [queries, keys], gradient, outs)


def dot_prod_with_idx_forward(*tensors: Tensor, with_product: bool = False) -> None:
    q, queries, _, k, keys, *tables, places, out = tensors
    _write_scores([q, k, *tables], [queries, keys, places.T], out, with_product)


def dot_prod_with_idx_all_forward(*tensors: Tensor) -> None:
    dot_prod_with_idx_forward(*tensors, with_product=True)


def dot_prod_with_idx_backward(gradient: Tensor, *rest: Tensor) -> None:
    q, offsets, k, _, keys, q_table, k_table, places, *outs = rest
    pairs = _queries(offsets, keys), keys, places
    _add_score_gradients([q, k, q_table, k_table], pairs, gradient, outs)


def attention_step2_forward(
    weights: Tensor, v: Tensor, offsets: Tensor, keys: Tensor, out: Tensor
) -> None:
    _add_mixed(weights, [v], [_queries(offsets, keys), keys], out)


def attention_step2_backward(gradient: Tensor, *rest: Tensor) -> None:
    queries, _, keys, _, weights, v, *outs = rest
    _add_mixed_gradients(weights, [v], [queries, keys], gradient, outs)


def attention_step2_with_rel_pos_value_forward(weights: Tensor, *rest: Tensor) -> None:
    v, offsets, keys, table, places, out = rest
    _add_mixed(weights, [v, table], [_queries(offsets, keys), keys, places], out)


def attention_step2_with_rel_pos_value_backward(gradient: Tensor, *rest: Tensor) -> None:
    queries, _, keys, _, weights, v, table, places, *outs = rest
    _add_mixed_gradients(weights, [v, table], [queries, keys, places.T], gradient, outs)


def _probe(functions: Functions, device: torch.device) -> Tensor:
    q, out = torch.arange(8.0, device=device).view(1, 4, 2), torch.zeros(1, 2, device=device)
    rows = torch.arange(2, dtype=torch.int32, device=device)
    functions["attention_step1_forward_cuda"](2, 2, 2, 1, 4, 1, q, q, rows, rows, out)
    return out


_SIZES = "points pairs heads channels largest"
_NUMBERS: dict[Callable[..., None], str] = {
    precompute_all: "points windows largest",
    attention_step1_forward: f"query_points {_SIZES}",
    attention_step1_backward: _SIZES,
    attention_step2_forward: _SIZES,
    attention_step2_backward: _SIZES,
    dot_prod_with_idx_forward: f"{_SIZES} length",
    dot_prod_with_idx_all_forward: f"{_SIZES} length",
    dot_prod_with_idx_backward: f"{_SIZES} length",
    attention_step2_with_rel_pos_value_forward: _SIZES,
    attention_step2_with_rel_pos_value_backward: "points pairs heads channels length largest",
}
SHIMS = [
    Shim(
        "sptr_cuda",
        "attention in windows",
        {f"{x.__name__}_cuda": with_numbers(x, names) for x, names in _NUMBERS.items()},
        probe=_probe,
        # Stratified Transformer's pointops2 has some of these names, with other arguments.
        fits=lambda extension: extension.leaf == "sptr_cuda",
    )
]
