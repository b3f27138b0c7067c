"""One decoder layer. Queries are (batch, instances, points, width) throughout."""

from __future__ import annotations

import math
from typing import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .._native.tracing import is_compiling
from ..ops import deformable_attention
from ..ops.self_attention import draw_seed, runs_natively, self_attention
from .blocks import start_with_xavier
from .devices import to_device
from .plain_layers import Dropout, Linear, ReLU, linear, may_overwrite

Shapes = Sequence[Sequence[int]]
CELLS_A_QUERY = 8  # projecting this many cells takes as long as sampling all channels for a query


class SelfAttention(nn.Module):
    """Attention along the second axis of (outer, length, inner, width)."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query_key = Linear(width, 2 * width)
        self.value = Linear(width, width)
        self.output = Linear(width, width)

    def forward(self, content: Tensor, position: Tensor, groups: Sequence[int]) -> Tensor:
        """The axis is cut into groups of these sizes, which do not see each other."""
        query_keys = self.query_key(content + position).unflatten(3, (2, self.heads, -1))
        values = self.value(content).unflatten(3, (self.heads, -1))
        chance = self.dropout if self.training else 0.0
        if runs_natively(values):
            seeds = [draw_seed() if chance else 0 for _ in groups]
            attended = self_attention(query_keys, values, groups, chance, seeds)
        else:
            # each (outer * inner, heads, length, width / heads)
            by_head = (x.movedim(1, 3).flatten(0, 1) for x in (*query_keys.unbind(3), values))
            by_group = zip(*(x.split(list(groups), dim=2) for x in by_head))
            attended = torch.cat([self._attend(q, k, v, chance) for q, k, v in by_group], dim=2)
            attended = attended.unflatten(0, (len(values), -1)).movedim(3, 1)
        return self.output(attended.flatten(3))

    @staticmethod
    def _attend(query: Tensor, key: Tensor, value: Tensor, chance: float) -> Tensor:
        # On CUDA, the fused forms' gradients vary from run to run in some versions of torch.
        repeatable = torch.are_deterministic_algorithms_enabled()
        if hasattr(F, "scaled_dot_product_attention") and not repeatable:
            return F.scaled_dot_product_attention(query, key, value, dropout_p=chance)
        weights = (query @ key.transpose(2, 3) / math.sqrt(query.shape[3])).softmax(3)
        return F.dropout(weights, chance) @ value


class DeformableAttention(nn.Module):
    """Each head reads the BEV map at a few learned offsets from the query's reference point."""

    def __init__(self, width: int, heads: int, samples: int) -> None:
        super().__init__()
        self.heads, self.samples = heads, samples
        self.offsets = Linear(width, heads * samples * 2)
        self.weights = Linear(width, heads * samples)
        self.value = nn.Conv2d(width, width, 1)
        self.output = Linear(width, width)
        self.aim(on_square=False)

    @torch.no_grad()
    def aim(self, on_square: bool) -> None:
        """At first each head looks along its own direction, one cell further with each sample."""
        angles = torch.arange(self.heads) * (2 * math.pi / self.heads)
        directions = torch.stack([angles.cos(), angles.sin()], dim=1)
        if on_square:
            directions /= directions.abs().amax(1, keepdim=True)
        for parameter in (self.offsets.weight, self.weights.weight, self.weights.bias):
            nn.init.zeros_(parameter)
        steps = torch.arange(1, self.samples + 1)[:, None]
        self.offsets.bias.copy_((directions[:, None] * steps).flatten())

    def forward(self, queries: Tensor, references: Tensor, bev: Tensor) -> Tensor:
        """`references` holds x and y from 0 to 1, and `bev` is (batch, Y, X, width)."""
        batch, rows, columns, _ = bev.shape
        flat = queries.flatten(1, 2)  # (batch, queries, width)
        offsets = self.offsets(flat).float().view(batch, -1, self.heads, self.samples, 2)
        cells = to_device(torch.tensor([columns, rows], dtype=torch.float32), bev.device)
        spots = references.reshape(batch, -1, 1, 1, 2) + offsets / cells  # shaped like offsets
        weights = self.weights(flat).float().view(batch, -1, self.heads, 1, self.samples)
        # An exported graph would store each sample, in all of the map's channels.
        has_few_queries = not is_compiling() and CELLS_A_QUERY * flat.shape[1] < rows * columns
        read = self._sample_first if has_few_queries and not self.training else self._project_first
        mixed = read(bev.flatten(1, 2), [(rows, columns)], spots[:, :, :, None], weights.softmax(4))
        return self.output(mixed.view(queries.shape))

    def _project_first(
        self, cells: Tensor, shapes: Shapes, spots: Tensor, weights: Tensor
    ) -> Tensor:
        values = linear(cells, self.value.weight.flatten(1), self.value.bias)
        return deformable_attention(values.unflatten(2, (self.heads, -1)), shapes, spots, weights)

    def _sample_first(
        self, cells: Tensor, shapes: Shapes, spots: Tensor, weights: Tensor
    ) -> Tensor:
        """Each head samples the map itself. The bias counts as far as its spots are on the map."""
        as_queries = [x.flatten(1, 2)[:, :, None] for x in (spots, weights)]
        sampled, on_map = (
            deformable_attention(x[:, :, None], shapes, *as_queries).view(
                -1, self.heads, x.shape[2]
            )
            for x in (cells, torch.ones_like(cells[:, :, :1]))
        )
        matrices = self.value.weight.reshape(self.heads, -1, cells.shape[2])
        bias = self.value.get_parameter("bias").view(self.heads, -1)
        mixed = torch.einsum("qhc,hdc->qhd", sampled, matrices) + on_map * bias
        return mixed.reshape(len(cells), -1, cells.shape[2])


class DecoderLayer(nn.Module):
    """Attention across instances, across an instance's points, and into the map; then an MLP."""

    def __init__(self, width: int, heads: int, hidden: int, samples: int, dropout: float) -> None:
        super().__init__()
        self.across_instances = SelfAttention(width, heads, dropout)
        self.across_points = SelfAttention(width, heads, dropout)
        self.into_map = DeformableAttention(width, heads, samples)
        self.feed_forward = nn.Sequential(
            Linear(width, hidden), Dropout(dropout), ReLU(), Linear(hidden, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(4))
        self.dropout = Dropout(dropout)

    @torch.no_grad()
    def start_as_maptr(self) -> None:
        start_with_xavier(self)
        self.into_map.aim(on_square=True)
        unbiased = [self.into_map.value, self.into_map.output]
        for attention in (self.across_instances, self.across_points):
            parts = attention.query_key.weight, attention.value.weight  # one matrix in MapTR
            joint = nn.init.xavier_uniform_(torch.cat(parts))
            for part, values in zip(parts, joint.split(len(parts[0]))):
                part.copy_(values)
            unbiased += [attention.query_key, attention.value, attention.output]
        for module in unbiased:
            nn.init.zeros_(module.get_parameter("bias"))

    def forward(
        self, x: Tensor, position: Tensor, references: Tensor, bev: Tensor, groups: Sequence[int]
    ) -> Tensor:
        x = self._add(0, x, self.across_instances(x, position, groups))
        points, places = (each.flatten(0, 1)[:, :, None] for each in (x, position))
        x = self._add(1, points, self.across_points(points, places, [x.shape[2]])).view(x.shape)
        x = self._add(2, x, self.into_map(x + position, references, bev))
        return self._add(3, x, self.feed_forward(x))

    def _add(self, step: int, x: Tensor, change: Tensor) -> Tensor:
        change = self.dropout(change)
        return self.norms[step](change.add_(x) if may_overwrite(change) else x + change)
