"""From BEV features to classified polylines, by instance and point queries."""

from __future__ import annotations

import math
from typing import Container, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError
from .decoder import DecoderLayer
from .plain_layers import Linear, ReLU

POSITION_OCTAVES = 6
CLASS_PRIOR = 0.01
VARIANTS = ("light", "maptr")
MAX_LOGIT = math.log(1e5)  # MapTR keeps a reference 1e-5 from the edges of the range


class HeadOutputs(NamedTuple):
    """The one-to-one instances come first; in training, the one-to-many ones follow."""

    logits: Tensor  # (layers, batch, instances, classes)
    points: Tensor  # (layers, batch, instances, points, dims), from 0 to 1 across the range


def _mlp(in_width: int, width: int, out_width: int) -> nn.Sequential:
    return nn.Sequential(Linear(in_width, width), nn.ReLU(), Linear(width, out_width))


def _deep_mlp(width: int, out_width: int, with_norms: bool) -> nn.Sequential:
    hidden: list[nn.Module] = []
    for _ in range(2):
        hidden.append(Linear(width, width))
        if with_norms:
            hidden.append(nn.LayerNorm(width))
        hidden.append(ReLU())
    return nn.Sequential(*hidden, Linear(width, out_width))


def _scattered_segments(instances: int, points: int, dims: int) -> Tensor:
    """Straight starting lines all over the range, so that matching settles early."""
    centres = torch.rand(instances, 1, 2) * 0.8 + 0.1
    halves = (torch.rand(instances, 1, 2) * 2 - 1) * torch.min(centres, 1 - centres) * 0.9
    xy = centres + halves * torch.linspace(-1, 1, points)[:, None]
    return torch.cat([xy, torch.full((instances, points, dims - 2), 0.5)], dim=2)


def variant_of(names: Container[str], prefix: str) -> str | None:
    """Of the head whose weights have these names, after the prefix."""
    signs = {"light": "first_references", "maptr": "locate.weight"}
    return next((variant for variant, sign in signs.items() if prefix + sign in names), None)


class MapHead(nn.Module):
    """MapTRv2's decoder. The defaults are its published sizes.

    Args:
        instances: the one-to-one queries, which are the ones that predict.
        extra_instances: the one-to-many queries, which only train.
        points: the vertices of a polyline.
        dims: 2, or 3 to predict z too.
        samples: the spots that each head of deformable attention reads.
        variant: "maptr" is MapTRv2's own head. "light", which scores worse, has shallower class
            and point branches, learns its first lines as they are, and tells each query where its
            point now lies.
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
        variant: str = "maptr",
    ) -> None:
        super().__init__()
        if dims not in (2, 3) or points < 2 or width % heads:
            raise InputError(
                f"the head has dims={dims}, points={points}, width={width} and heads={heads}, but "
                "needs dims of 2 or 3, at least 2 points, and a width that its heads divide"
            )
        if variant not in VARIANTS:
            raise InputError(f"head.variant is {variant!r}, but it must be 'light' or 'maptr'")
        self.is_light = variant == "light"
        self.instances, self.extra_instances = instances, extra_instances
        self.points, self.dims, self.width = points, dims, width
        total = instances + extra_instances
        # Each embedding holds a content half and a position half.
        self.instance_embedding = nn.Parameter(torch.randn(total, 1, 2 * width))
        self.point_embedding = nn.Parameter(torch.randn(points, 2 * width))
        if self.is_light:
            first_lines = _scattered_segments(total, points, dims)
            self.first_references = nn.Parameter(torch.logit(first_lines))
            self.encode_position = _mlp(4 * POSITION_OCTAVES, width, width)
        else:
            self.locate = Linear(width, dims)
            nn.init.xavier_uniform_(self.locate.weight)
            nn.init.zeros_(self.locate.bias)
        decoder = [DecoderLayer(width, heads, hidden, samples, dropout) for _ in range(layers)]
        self.layers = nn.ModuleList(decoder)
        prior = math.log(CLASS_PRIOR / (1 - CLASS_PRIOR))
        self.classify, self.refine = nn.ModuleList(), nn.ModuleList()
        for layer in decoder:
            if self.is_light:
                classify, refine = _mlp(width, width, num_classes), _mlp(width, width, dims)
                for parameter in refine[-1].parameters():
                    nn.init.zeros_(parameter)
            else:
                classify = _deep_mlp(width, num_classes, True)
                refine = _deep_mlp(width, dims, False)
                layer.start_as_maptr()
            nn.init.constant_(classify[-1].get_parameter("bias"), prior)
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
        if self.is_light:
            references = self.first_references[: sum(groups)].expand(shape)
        else:
            references = self.locate(identity).float()
        bev = bev.movedim(1, -1).contiguous()
        logits, points = [], []
        for layer, classify, refine in zip(self.layers, self.classify, self.refine):
            xy = references[..., :2].sigmoid()
            if self.is_light:
                position = identity + self._encode(xy.detach())
            else:
                position, references = identity, references.clamp(-MAX_LOGIT, MAX_LOGIT)
            x = layer(x, position, xy, bev, groups)
            references = references + refine(x).float()
            logits.append(classify(x.mean(2)).float())
            points.append(references.sigmoid())
            references = references.detach()
        return HeadOutputs(torch.stack(logits), torch.stack(points))

    def _encode(self, xy: Tensor) -> Tensor:
        frequencies = math.pi * 2.0 ** torch.arange(POSITION_OCTAVES, device=xy.device)
        phases = (xy[..., None] * frequencies).flatten(-2)  # (..., 2 * octaves)
        return self.encode_position(torch.cat([phases.sin(), phases.cos()], dim=-1))
