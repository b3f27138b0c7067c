"""Attention over batches and over packed sequences, by torch's scaled dot-product attention."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ...._native.arguments import wide_dtype
from ....ops.ragged import sample_of_rows

_HAS_FUSED = tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 1)  # with its `scale`
NO_WINDOW = -1, -1


class Options(NamedTuple):
    dropout_p: float
    softmax_scale: float | None
    causal: bool
    deterministic: bool
    window_size: Sequence[int] = NO_WINDOW  # the keys seen before and after the query's own
    aligns_ends: bool = True  # whether the last query goes with the last key, or first with first


def _visible(q: Tensor, k: Tensor, lengths: Sequence[Tensor], options: Options) -> Tensor:
    """Which keys each query sees: (batch or 1, 1, queries or 1, keys)."""
    queries, keys = (torch.arange(each.shape[2], device=q.device) for each in (q, k))
    counts = [each.view(-1, 1, 1, 1) for each in lengths]
    query_counts, key_counts = counts or [keys.new_full((1,) * 4, len(x)) for x in (queries, keys)]
    own_key = queries[:, None] + (key_counts - query_counts if options.aligns_ends else 0)
    before, after = options.window_size
    visible = keys < key_counts
    if before >= 0:
        visible = visible & (keys >= own_key - before)
    if options.causal or after >= 0:
        visible = visible & (keys <= own_key + (0 if options.causal else after))
    return visible


def _weighted_values(
    q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, causal: bool, options: Options
) -> Tensor:
    scale = q.shape[3] ** -0.5 if options.softmax_scale is None else options.softmax_scale
    is_fused = _HAS_FUSED and not options.deterministic
    if not (is_fused and q.is_cuda):  # most CPUs are several times slower in half precision
        q, k, v = (each.to(wide_dtype(each.dtype)) for each in (q, k, v))
    if is_fused:
        return functional.scaled_dot_product_attention(
            q, k, v, visible, options.dropout_p, causal, scale=scale
        )
    scores = (q * scale) @ k.transpose(2, 3)
    if causal:
        visible = scores.new_ones(scores.shape[2:], dtype=torch.bool).tril()
    if visible is not None:
        scores = scores.masked_fill(~visible, -torch.finfo(scores.dtype).max)
    return functional.dropout(scores.softmax(3), options.dropout_p) @ v


def attend(
    q: Tensor, k: Tensor, v: Tensor, options: Options, lengths: Sequence[Tensor] = ()
) -> Tensor:
    """Each is (batch, rows, heads, width). `lengths` count the real queries and keys, if padded."""
    if q.dim() != 4 or k.shape != v.shape or k.dim() != 4 or q.shape[2] % k.shape[2]:
        raise ValueError(
            f"q, k and v have the shapes {[tuple(each.shape) for each in (q, k, v)]}, but they "
            "must be (batch, rows, heads, width), and the heads of k and v must divide those of q"
        )
    shared = q.shape[2] // k.shape[2]
    if shared > 1:
        k, v = (each.repeat_interleave(shared, 2) for each in (k, v))
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    is_shifted = options.causal and options.aligns_ends and q.shape[2] != k.shape[2]
    if lengths or is_shifted or tuple(options.window_size) != NO_WINDOW:
        visible = _visible(q, k, lengths, options)
        is_blind = ~visible.any(3, keepdim=True)  # such a query gives zeros, and never NaN
        found = _weighted_values(q, k, v, visible | is_blind, False, options)
        found = found.masked_fill(is_blind, 0)
    else:  # without a mask, torch can use its own flash kernel
        found = _weighted_values(q, k, v, None, options.causal, options)
    return found.transpose(1, 2).to(q.dtype).contiguous()


class _Sequences:
    """Moves packed rows into a padded batch and back. Nothing here waits for a GPU."""

    def __init__(self, offsets: Tensor, rows: int, longest: int) -> None:
        self.lengths = offsets[1:] - offsets[:-1]
        self._shape = len(self.lengths), max(min(int(longest), rows), 1)
        fits = ((self.lengths >= 0) & (self.lengths <= longest)).all()
        fits = fits & (offsets[0] == 0) & (offsets[-1] == rows)
        if offsets.is_cuda:
            torch._assert_async(fits)
        elif not fits:
            raise ValueError(
                f"cu_seqlens is {offsets}, but it must rise from 0 to the {rows} rows, in steps of "
                f"at most max_seqlen, which is {longest}"
            )
        self.slots = None
        if rows != self._shape[0] * self._shape[1]:
            each_row = torch.arange(rows, device=offsets.device)
            sequence = sample_of_rows(each_row, offsets)
            self.slots = sequence * self._shape[1] + each_row - offsets[sequence]

    def pad(self, packed: Tensor) -> Tensor:
        if self.slots is None:
            return packed.reshape(*self._shape, *packed.shape[1:])
        return pad_input(packed, self.slots, *self._shape)

    def pack(self, padded: Tensor) -> Tensor:
        rows = padded.flatten(0, 1)
        return rows if self.slots is None else rows.index_select(0, self.slots)


def attend_packed(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Sequence[Tensor],
    longest: Sequence[int],
    options: Options,
) -> Tensor:
    """Each is (rows, heads, width). `offsets` and `longest` are the queries' and the keys'."""
    queries, keys = map(_Sequences, offsets, (len(q), len(k)), longest)
    is_padded = keys.slots is not None or queries.slots is not None
    lengths = (queries.lengths, keys.lengths) if is_padded else ()
    return queries.pack(attend(queries.pad(q), keys.pad(k), keys.pad(v), options, lengths))


def index_first_axis(values: Tensor, indices: Tensor) -> Tensor:
    return values.index_select(0, indices)


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    return values.new_zeros(first_axis_dim, *values.shape[1:]).index_copy(0, indices.long(), values)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    rows = index_put_first_axis(hidden_states, indices, batch * seqlen)
    return rows.view(batch, seqlen, *rows.shape[1:])


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor
) -> tuple[Tensor, Tensor, Tensor, int]:
    """The kept rows, their indices, the offsets and the longest length. 2.7 added a fifth."""
    indices, lengths = attention_mask.flatten().nonzero()[:, 0], (attention_mask != 0).sum(1)
    offsets = functional.pad(lengths.cumsum(0), (1, 0)).int()
    rows = index_first_axis(hidden_states.flatten(0, 1), indices)
    return rows, indices, offsets, int(lengths.max())
