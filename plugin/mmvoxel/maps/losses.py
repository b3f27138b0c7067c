"""Hungarian matching over equivalent orderings, and the losses on the matches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..distributed import mean_over_ranks
from ..extras import naming_extras
from .devices import to_device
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


class QueryGroup(NamedTuple):
    instances: slice
    repeats: int = 1  # how many queries each target gets


class Matches(NamedTuple):
    queries: Tensor  # (matches,) into the group's (layers, batch, instances), flattened
    labels: Tensor  # (matches,)
    points: Tensor  # (matches, points, dims): the target, in its nearest ordering


def focal_terms(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each logit's loss if its class is right, and if it is wrong."""
    chance = logits.sigmoid()
    if_right = FOCAL_ALPHA * (1 - chance) ** FOCAL_GAMMA * F.softplus(-logits)
    if_wrong = (1 - FOCAL_ALPHA) * chance**FOCAL_GAMMA * F.softplus(logits)
    return if_right, if_wrong


def _pair_costs(
    outputs: HeadOutputs, targets: Sequence[Targets], config: LossConfig
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """By sample, on the CPU: (layers, instances, targets) costs, and each pair's best ordering."""
    if_right, if_wrong = focal_terms(outputs.logits)
    class_costs = config.classes * (if_right - if_wrong)  # (layers, batch, instances, classes)
    found = []
    for sample, on_cpu in enumerate(targets):
        labels, orderings = (to_device(each, class_costs.device) for each in on_cpu)
        predicted = outputs.points[:, sample].flatten(2)  # (layers, instances, points * dims)
        candidates = orderings.flatten(2).flatten(0, 1)  # (targets * orderings, points * dims)
        distances = torch.cdist(predicted, candidates, p=1)
        distances = distances.view(*predicted.shape[:2], *orderings.shape[:2])
        nearest, best = distances.min(3)  # (layers, instances, targets)
        costs = class_costs[:, sample][..., labels] + config.points * nearest
        found.append(torch.stack([costs, best.to(costs.dtype)]))
    costs, best = torch.cat(found, 3).cpu()  # the one wait for the device
    counts = [len(each.labels) for each in targets]
    return costs.split(counts, 2), best.long().split(counts, 2)


def _assign(costs: Tensor, repeats: int) -> tuple[Tensor, Tensor, Tensor]:
    """The layer, instance and target of each match, from (layers, instances, targets) costs."""
    with naming_extras():
        from scipy.optimize import linear_sum_assignment

    # A diverged step must go on to be skipped, and not stop in the solver.
    finite = np.nan_to_num(costs.numpy(), nan=1e6, posinf=1e6, neginf=-1e6)
    repeated = np.tile(finite, repeats)  # (layers, instances, targets * repeats)
    solved = [linear_sum_assignment(each) for each in repeated]
    pairs = torch.as_tensor(np.array(solved)).long()  # (layers, 2, matches)
    instance, target = pairs.transpose(0, 1).flatten(1)  # (layers * matches,)
    layer = torch.arange(len(costs)).repeat_interleave(pairs.shape[2])
    return layer, instance, target % max(costs.shape[2], 1)


@torch.no_grad()
def match(
    outputs: HeadOutputs,
    targets: Sequence[Targets],
    config: LossConfig,
    groups: Sequence[QueryGroup],
) -> list[Matches]:
    """Each group's matches, made in every layer separately. The targets are on the CPU."""
    by_sample, matches = list(zip(targets, *_pair_costs(outputs, targets, config))), []
    for instances, repeats in groups:
        found = []
        for sample, ((labels, orderings), all_costs, all_best) in enumerate(by_sample):
            costs, best = all_costs[:, instances], all_best[:, instances]
            layer, instance, target = _assign(costs, repeats)  # each (matches,)
            winners = orderings[target, best[layer, instance, target]]  # (matches, points, dims)
            query = (layer * len(targets) + sample) * costs.shape[1] + instance
            found.append((query, labels[target], winners))
        columns = (to_device(torch.cat(column), outputs.logits.device) for column in zip(*found))
        matches.append(Matches(*columns))
    return matches


def polyline_losses(
    outputs: HeadOutputs,
    targets: Sequence[Targets],
    extent: Tensor,
    config: LossConfig,
    groups: Sequence[QueryGroup],
) -> list[dict[str, Tensor]]:
    """Each query group's losses, summed over the layers. `extent` is the range in metres."""
    return [
        _group_losses(
            HeadOutputs(*(x[:, :, group.instances] for x in outputs)), matches, extent, config
        )
        for group, matches in zip(groups, match(outputs, targets, config, groups))
    ]


def _group_losses(
    outputs: HeadOutputs, matches: Matches, extent: Tensor, config: LossConfig
) -> dict[str, Tensor]:
    layers, _, _, classes = outputs.logits.shape
    matches_per_layer = extent.new_full((), len(matches.labels) / layers)
    normalizer = mean_over_ranks(matches_per_layer).clamp(min=1)
    # (layers, batch, instances, classes): true at each matched query's own class
    is_right = outputs.logits.new_zeros(outputs.logits.shape, dtype=torch.bool)
    is_right.view(-1).index_fill_(0, matches.queries * classes + matches.labels, True)
    # (matches, points, dims)
    points = outputs.points.flatten(0, 2).index_select(0, matches.queries)
    # (matches, points - 1, dims): the segments, in metres
    ours, true = ((line[:, 1:] - line[:, :-1]) * extent for line in (points, matches.points))
    sums = {
        "loss_cls": config.classes * torch.where(is_right, *focal_terms(outputs.logits)).sum(),
        "loss_pts": config.points * (points - matches.points).abs().sum(),
        "loss_dir": config.directions * (1 - F.cosine_similarity(ours, true, 2, 1e-4)).sum(),
    }
    return {name: total / normalizer for name, total in sums.items()}
