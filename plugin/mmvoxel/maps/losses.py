"""Hungarian matching over equivalent orderings, and the losses on the matches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Sequence

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from .distributed import mean_over_ranks
from .head import HeadOutputs
from .targets import Targets

FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2


@dataclass
class LossConfig:
    """The defaults are MapTRv2's. `classes` and `points` weigh the matching costs too."""

    classes: float = 2.0
    points: float = 5.0
    directions: float = 0.005
    one_to_many: float = 1.0
    one_to_many_repeats: int = 6
    mask: float = 1.0
    mask_positive_weight: float = 4.0
    mask_thickness: int = 3
    mask_per_class: bool = False


class Matches(NamedTuple):
    queries: tuple[Tensor, ...]  # the layer, sample and instance of each match
    labels: Tensor
    points: Tensor  # the ordering that won


def focal_terms(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each logit's loss if its class is right, and if it is wrong."""
    chance = logits.sigmoid()
    if_right = FOCAL_ALPHA * (1 - chance) ** FOCAL_GAMMA * F.softplus(-logits)
    if_wrong = (1 - FOCAL_ALPHA) * chance**FOCAL_GAMMA * F.softplus(logits)
    return if_right, if_wrong


@torch.no_grad()
def match(
    outputs: HeadOutputs, targets: Sequence[Targets], config: LossConfig, repeats: int = 1
) -> Matches:
    """Gives each target `repeats` queries, in every layer separately."""
    if_right, if_wrong = focal_terms(outputs.logits)
    class_costs = config.classes * (if_right - if_wrong)
    found = []
    for sample, (labels, orderings) in enumerate(targets):
        predicted = outputs.points[:, sample]
        distances = torch.cdist(predicted.flatten(2), orderings.flatten(2).flatten(0, 1), p=1)
        nearest, best = distances.view(*predicted.shape[:2], *orderings.shape[:2]).min(3)
        costs = (class_costs[:, sample][..., labels] + config.points * nearest).cpu().numpy()
        # A diverged step must reach the loss scaler rather than stop in the solver.
        costs = np.tile(np.nan_to_num(costs, nan=1e6, posinf=1e6, neginf=-1e6), repeats)
        pairs = torch.as_tensor(np.array([linear_sum_assignment(each) for each in costs]))
        instance, target = pairs.to(labels).transpose(0, 1).flatten(1)
        layer = torch.arange(len(costs), device=labels.device).repeat_interleave(pairs.shape[2])
        target = target % max(len(labels), 1)
        winners = orderings[target, best[layer, instance, target]]
        found.append((layer, torch.full_like(layer, sample), instance, labels[target], winners))
    *queries, all_labels, points = (torch.cat(column) for column in zip(*found))
    return Matches(tuple(queries), all_labels, points)


def group_losses(
    outputs: HeadOutputs,
    targets: Sequence[Targets],
    extent: Tensor,
    config: LossConfig,
    repeats: int = 1,
) -> dict[str, Tensor]:
    """One query group's losses, summed over the layers. `extent` is the range in metres."""
    matches = match(outputs, targets, config, repeats)
    a_layer = extent.new_tensor(len(matches.labels) / len(outputs.logits))
    a_layer = mean_over_ranks(a_layer).clamp(min=1)
    is_right = torch.zeros_like(outputs.logits, dtype=torch.bool)
    is_right[(*matches.queries, matches.labels)] = True
    points = outputs.points[matches.queries]
    ours, true = ((line[:, 1:] - line[:, :-1]) * extent for line in (points, matches.points))
    sums = {
        "loss_cls": config.classes * torch.where(is_right, *focal_terms(outputs.logits)).sum(),
        "loss_pts": config.points * (points - matches.points).abs().sum(),
        "loss_dir": config.directions * (1 - F.cosine_similarity(ours, true, 2, 1e-4)).sum(),
    }
    return {name: total / a_layer for name, total in sums.items()}
