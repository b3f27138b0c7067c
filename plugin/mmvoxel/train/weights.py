"""Puts a checkpoint's weights into a model: all of them, or those that fit."""

from __future__ import annotations

import copy
import re
import warnings
from typing import Any, Iterable, Mapping, NamedTuple

from torch import Tensor, nn

from ..errors import InputError
from ..layers.axis_order import order_of_weights
from ..maps.base import MapModel
from ..maps.maptr_checkpoints import converted, is_maptrs
from ..settings import check_names
from .checkpoints import Checkpoint
from .meaning import Meaning, differences

LISTED_NAMES = 100
MAX_WEIGHT = 1e8  # far beyond any that is learned, though an update may leave it finite


class _Misfits(NamedTuple):
    missing: list[str]
    unexpected: list[str]
    other_shape: list[str]

    def phrases(self, limit: int) -> list[str]:
        labels = ("not in the checkpoint", "not in the model", "of another shape")
        return [
            f"{label}: {', '.join(names[:limit])}"
            + f" and {len(names) - limit} more" * (len(names) > limit)
            for label, names in zip(labels, self)
            if names
        ]


def unwrapped(model: Any) -> Any:
    """The model inside any parallel or test-time wrappers."""
    while isinstance(getattr(model, "module", None), nn.Module):
        model = model.module
    return model


def norm_statistics(model: nn.Module) -> dict[str, Tensor]:
    """Other buffers are constants, and may rightly be infinite."""
    kinds = ("running_mean", "running_var", "num_batches_tracked")
    return {name: each for name, each in model.named_buffers() if name.endswith(kinds)}


def first_not_finite(tensors: Iterable[tuple[str, Any]]) -> str | None:
    """Its name."""
    found = (
        name
        for name, each in tensors
        if isinstance(each, Tensor) and not each.detach().isfinite().all()
    )
    return next(found, None)


def describe_divergence(model: nn.Module) -> str | None:
    name = first_not_finite([*model.named_parameters(), *norm_statistics(model).items()])
    if name:
        return f"{name} is not finite"
    for name, weight in model.named_parameters():
        if weight.requires_grad and (weight.detach().float().abs() > MAX_WEIGHT).any():
            return f"{name} has grown past {MAX_WEIGHT:g}"
    return None


def _load(model: nn.Module, checkpoint: Checkpoint) -> _Misfits:
    """Only loading tells which shapes fit, as a sparse layer takes two layouts."""
    weights: Any = copy.copy(checkpoint.weights)  # with its _metadata
    other_shape: list[str] = []
    try:
        missing, unexpected = model.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        other_shape = re.findall(r"size mismatch for (\S+):", str(error))
        if not other_shape:
            raise InputError(
                f"{checkpoint.name} cannot be loaded: {' '.join(str(error).split()):.300}"
            ) from None
        for name in other_shape:
            weights.pop(name, None)
        missing, unexpected = model.load_state_dict(weights, strict=False)
    diverged = describe_divergence(model)
    if diverged:
        raise InputError(
            f"in {checkpoint.name}, {diverged}, so its training diverged; use an earlier checkpoint"
        )
    # mmcv's EMAHook adds its buffers to a model only while that trains.
    foreign = [name for name in unexpected if not name.startswith("ema_")]
    return _Misfits([name for name in missing if name not in other_shape], foreign, other_shape)


def _differences(
    model: nn.Module, checkpoint: Checkpoint, wanted: Mapping[str, Any]
) -> dict[str, str]:
    """Another axis order is always refused: most kernels would fit, but mirrored."""
    order = order_of_weights(model.state_dict())
    found = differences(
        checkpoint.meaning(), {**wanted, **({"coord_order": order} if order else {})}
    )
    if "coord_order" in found:
        raise InputError(
            f"{checkpoint.name} has the other axis order ({found['coord_order']}); set the "
            "config's coord_order, or convert the weights with mmvoxel.swap_axis_order"
        )
    return found


def _check_meaning(model: nn.Module, checkpoint: Checkpoint, meaning: Meaning) -> None:
    wanted, ignored = meaning
    check_names("ignore_mismatch", ignored, wanted.keys() - {"coord_order"})
    found = _differences(model, checkpoint, wanted)
    refused = [name for name in found if name not in ignored]
    if refused:
        raise InputError(
            f"{checkpoint.name} does not fit the config's model: "
            f"{'; '.join(map(found.__getitem__, refused))}. Use the config that trained it, or "
            f"--load-from to fine-tune. If this is meant, set ignore_mismatch={refused}."
        )
    recorded = checkpoint.meaning().keys() - {"coord_order"}
    if not recorded or "map_classes" in wanted.keys() - recorded:
        warnings.warn(
            f"{checkpoint.name} does not record its classes and other settings, so they cannot be "
            "checked against the config.",
            stacklevel=2,
        )


def _in_layout_of(model: nn.Module, checkpoint: Checkpoint) -> Checkpoint:
    return (
        converted(checkpoint)
        if isinstance(model, MapModel) and is_maptrs(checkpoint)
        else checkpoint
    )


def load_all_weights(model: nn.Module, checkpoint: Checkpoint, meaning: Meaning) -> None:
    """For test, predict and resume, where a misfit would show only as a poor score."""
    model = unwrapped(model)
    checkpoint = _in_layout_of(model, checkpoint)
    _check_meaning(model, checkpoint, meaning)
    misfits = _load(model, checkpoint).phrases(3)
    if misfits:
        raise InputError(
            f"{checkpoint.name} does not fit the config's model. Weights {'; '.join(misfits)}. Use "
            "the config that trained it, or --load-from to fine-tune."
        )


def load_fitting_weights(model: nn.Module, checkpoint: Checkpoint, meaning: Meaning) -> str:
    """For `load_from`. Returns an account of what was loaded and what was skipped."""
    model = unwrapped(model)
    checkpoint = _in_layout_of(model, checkpoint)
    changed = _differences(model, checkpoint, meaning.settings)
    misfits = _load(model, checkpoint)
    skipped = {*misfits.missing, *misfits.other_shape}
    names = [name for name, _ in model.named_parameters()]
    loaded = [name for name in names if name not in skipped]
    if not loaded:
        raise InputError(
            f"no weight of {checkpoint.name} fits the model: it has names like "
            f"{next(iter(checkpoint.weights))}, and the model's are like {names[0]}. Give "
            "load_from a checkpoint of this kind of model."
        )
    lines = [f"Loaded {len(loaded)} of the model's {len(names)} weights from {checkpoint.name}"]
    lines += [f"  skipped, {phrase}" for phrase in misfits.phrases(LISTED_NAMES)]
    return "\n".join([*lines, *(f"  {phrase}" for phrase in changed.values())])
