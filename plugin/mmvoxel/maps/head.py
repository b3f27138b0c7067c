"""From BEV features to classified polylines, by instance and point queries."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError
from .decoder import DecoderLayer

POSITION_OCTAVES = 6
CLASS_PRIOR = 0.01


class HeadOutputs(NamedTuple):
    """The one-to-one instances come first; in training, the one-to-many ones follow."""

    logits: Tensor  # (layers, batch, instances, classes)
    points: Tensor  # (layers, batch, instances, points, dims), from 0 to 1 across the range


def _mlp(in_width: int, width: int, out_width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(in_width, width), nn.ReLU(), nn.Linear(width, out_width))


def _scattered_segments(instances: int, points: int, dims: int) -> Tensor:
    """Straight starting lines all over the range, so that matching settles early."""
    centres = torch.rand(instances, 1, 2) * 0.8 + 0.1
    halves = (torch.rand(instances, 1, 2) * 2 - 1) * torch.min(centres, 1 - centres) * 0.9
    xy = centres + halves * torch.linspace(-1, 1, points)[:, None]
    return torch.cat([xy, torch.full((instances, points, dims - 2), 0.5)], dim=2)


class MapHead(nn.Module):
    """MapTRv2's decoder. The defaults are its published sizes.

    Args:
        instances: the one-to-one queries, which are the ones that predict.
        extra_instances: the one-to-many queries, which only train.
        points: the vertices of a polyline.
        dims: 2, or 3 to predict z too.
        samples: the spots that each head of deformable attention reads.
    """

    def __init__(
        self,
        num_classes: int,
        instances: int = 50,
        extra_instances: int = 300,
        points: int = 20,
        dims: int = 2,
        width: int = 256,
        layers: int = 6,
        heads: int = 8,
        hidden: int = 512,
        samples: int = 4,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        if dims not in (2, 3) or points < 2 or width % heads:
            raise InputError(
                f"the head has dims={dims}, points={points}, width={width} and heads={heads}, but "
                "needs dims of 2 or 3, at least 2 points, and a width that its heads divide"
            )
        self.instances, self.extra_instances = instances, extra_instances
        self.points, self.dims, self.width = points, dims, width
        total = instances + extra_instances
        # Each embedding holds a content half and a position half.
        self.instance_embedding = nn.Parameter(torch.randn(total, 1, 2 * width))
        self.point_embedding = nn.Parameter(torch.randn(points, 2 * width))
        self.first_references = nn.Parameter(torch.logit(_scattered_segments(total, points, dims)))
        self.encode_position = _mlp(4 * POSITION_OCTAVES, width, width)
        self.layers = nn.ModuleList(
            DecoderLayer(width, heads, hidden, samples, dropout) for _ in range(layers)
        )
        prior = math.log(CLASS_PRIOR / (1 - CLASS_PRIOR))
        self.classify, self.refine = nn.ModuleList(), nn.ModuleList()
        for _ in range(layers):
            classify, refine = _mlp(width, width, num_classes), _mlp(width, width, dims)
            nn.init.constant_(classify.get_parameter("2.bias"), prior)
            for parameter in refine[-1].parameters():
                nn.init.zeros_(parameter)
            self.classify.append(classify)
            self.refine.append(refine)

    def forward(self, bev: Tensor) -> HeadOutputs:
        groups = [self.instances]
        if self.training and self.extra_instances:
            groups.append(self.extra_instances)
        shape = (len(bev), sum(groups), -1, -1)
        queries = self.instance_embedding[: sum(groups)] + self.point_embedding
        x, identity = queries.expand(shape).chunk(2, dim=-1)  # (batch, instances, points, width)
        # (batch, instances, points, dims), before the sigmoid
        references = self.first_references[: sum(groups)].expand(shape)
        logits, points = [], []
        for layer, classify, refine in zip(self.layers, self.classify, self.refine):
            xy = references[..., :2].sigmoid()
            x = layer(x, identity + self._encode(xy.detach()), xy, bev, groups)
            references = references + refine(x).float()
            logits.append(classify(x.mean(2)).float())
            points.append(references.sigmoid())
            references = references.detach()
        return HeadOutputs(torch.stack(logits), torch.stack(points))

    def _encode(self, xy: Tensor) -> Tensor:
        frequencies = math.pi * 2.0 ** torch.arange(POSITION_OCTAVES, device=xy.device)
        phases = (xy[..., None] * frequencies).flatten(-2)  # (..., 2 * octaves)
        return self.encode_position(torch.cat([phases.sin(), phases.cos()], dim=-1))
