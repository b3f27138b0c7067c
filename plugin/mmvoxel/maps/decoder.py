"""One decoder layer. Queries are (batch, instances, points, width) throughout."""

from __future__ import annotations

import math
from typing import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..ops import deformable_attention
from .blocks import start_with_xavier
from .devices import to_device


class SelfAttention(nn.Module):
    """Attention along the third axis."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query_key = nn.Linear(width, 2 * width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)

    def forward(self, content: Tensor, position: Tensor, groups: Sequence[int]) -> Tensor:
        """The axis is cut into groups of these sizes, which do not see each other."""
        projected = (*self.query_key(content + position).chunk(2, dim=-1), self.value(content))
        # each (batch * second axis, heads, third axis, width / heads)
        by_head = [
            x.flatten(0, 1).unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in projected
        ]
        by_group = zip(*(x.split(list(groups), dim=2) for x in by_head))
        attended = torch.cat([self._attend(*group) for group in by_group], dim=2)
        return self.output(attended.transpose(1, 2).reshape(content.shape))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        # On CUDA, the fused forms' gradients vary from run to run in some versions of torch.
        repeatable = torch.are_deterministic_algorithms_enabled()
        if hasattr(F, "scaled_dot_product_attention") and not repeatable:
            return F.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
        weights = (query @ key.transpose(2, 3) / math.sqrt(query.shape[3])).softmax(3)
        return F.dropout(weights, dropout) @ value


class DeformableAttention(nn.Module):
    """Each head reads the BEV map at a few learned offsets from the query's reference point."""

    def __init__(self, width: int, heads: int, samples: int) -> None:
        super().__init__()
        self.heads, self.samples = heads, samples
        self.offsets = nn.Linear(width, heads * samples * 2)
        self.weights = nn.Linear(width, heads * samples)
        self.value = nn.Conv2d(width, width, 1)
        self.output = nn.Linear(width, width)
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
        """`references` holds x and y from 0 to 1, and `bev` is (batch, width, Y, X)."""
        batch, _, rows, columns = bev.shape
        flat = queries.flatten(1, 2)  # (batch, queries, width)
        offsets = self.offsets(flat).float().view(batch, -1, self.heads, self.samples, 2)
        cells = to_device(torch.tensor([columns, rows], dtype=torch.float32), bev.device)
        spots = references.reshape(batch, -1, 1, 1, 2) + offsets / cells  # shaped like offsets
        weights = self.weights(flat).float().view(batch, -1, self.heads, 1, self.samples)
        values = self.value(bev).flatten(2).transpose(1, 2).unflatten(2, (self.heads, -1))
        mixed = deformable_attention(
            values, [(rows, columns)], spots[:, :, :, None], weights.softmax(4)
        )
        return self.output(mixed).view(queries.shape)


class DecoderLayer(nn.Module):
    """Attention across instances, across an instance's points, and into the map; then an MLP."""

    def __init__(self, width: int, heads: int, hidden: int, samples: int, dropout: float) -> None:
        super().__init__()
        self.across_instances = SelfAttention(width, heads, dropout)
        self.across_points = SelfAttention(width, heads, dropout)
        self.into_map = DeformableAttention(width, heads, samples)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(4))
        self.dropout = nn.Dropout(dropout)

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
        change = self.across_instances(x.transpose(1, 2), position.transpose(1, 2), groups)
        x = self._add(0, x, change.transpose(1, 2))
        x = self._add(1, x, self.across_points(x, position, [x.shape[2]]))
        x = self._add(2, x, self.into_map(x + position, references, bev))
        return self._add(3, x, self.feed_forward(x))

    def _add(self, step: int, x: Tensor, change: Tensor) -> Tensor:
        return self.norms[step](x + self.dropout(change))
