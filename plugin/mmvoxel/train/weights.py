"""Puts a checkpoint's weights into a model: all of them, or those that fit."""

from __future__ import annotations

import copy
import math
import re
import warnings
from typing import Any, Iterable, NamedTuple

from torch import Tensor, nn

from ..data.dataset import AUTO
from ..diagnostics.expected_input import REFUSED, ExpectedInput
from ..errors import InputError
from ..layers import Voxelization
from ..layers.axis_order import order_of_weights
from ..progress import note
from ..settings import check_names, first_with
from ..task import MMCV_MAX_VOXELS, AnyTask, Task
from .checkpoints import Checkpoint

LISTED_NAMES = 100
MAX_WEIGHT = 1e8  # far beyond any that is learned, though an update may leave it finite

IMPLIES_CAP = "mmvoxel_implies_max_voxels"  # a key of a checkpoint's meta


class _Misfits(NamedTuple):
    missing: list[str]
    unexpected: list[str]
    other_shape: list[str]

    def phrases(self, limit: int) -> list[str]:
        labels = ("not in the checkpoint", "not in the model", "of another shape")
        phrases = []
        for label, names in zip(labels, self):
            if names:
                rest = f" and {len(names) - limit} more" if len(names) > limit else ""
                phrases.append(f"{label}: {', '.join(names[:limit])}{rest}")
        return phrases


def unwrapped(model: nn.Module) -> Any:
    """The model inside any parallel or test-time wrappers."""
    inner = getattr(model, "module", None)
    return unwrapped(inner) if isinstance(inner, nn.Module) else model


def norm_statistics(model: nn.Module) -> dict[str, Tensor]:
    """Other buffers are constants, and may rightly be infinite."""
    kinds = ("running_mean", "running_var", "num_batches_tracked")
    return {name: each for name, each in model.named_buffers() if name.endswith(kinds)}


def first_not_finite(tensors: Iterable[tuple[str, Any]]) -> str | None:
    """Its name."""
    for name, each in tensors:
        if isinstance(each, Tensor) and not each.detach().isfinite().all():
            return name
    return None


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


def _agree(first: object, second: object) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_agree, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-6)  # 1 / 255, and the same written out
    return bool(first == second)


def _differences(model: nn.Module, checkpoint: Checkpoint, task: Task) -> dict[str, str]:
    """By setting, a phrase with both values. One that only one side has cannot be compared.

    Another axis order is always refused: most kernels would fit, but mirrored.
    """
    trained, wanted = dict(checkpoint.weight_settings), task.weight_settings()
    # The weights' own order wins, since `swap_axis_order` leaves a checkpoint's record as it was.
    for settings, weights in ((trained, checkpoint.weights), (wanted, model.state_dict())):
        order = order_of_weights(weights)
        if order:
            settings["coord_order"] = order
    found = {
        name: f"{name} was {value} and is now {wanted[name]}"
        for name, value in trained.items()
        if name in wanted and not _agree(value, wanted[name])
    }
    if "point_cloud_range" in found:  # which this follows
        found.pop("voxelize.point_cloud_range", None)
    if "coord_order" in found:
        raise InputError(
            f"{checkpoint.name} has the other axis order ({found['coord_order']}); set the "
            "config's coord_order, or convert the weights with mmvoxel.swap_axis_order"
        )
    return found


def _check_settings(model: nn.Module, checkpoint: Checkpoint, task: Task) -> None:
    wanted, ignored = task.weight_settings(), task.ignore_mismatch
    check_names("ignore_mismatch", ignored, {*wanted, *REFUSED} - {"coord_order"})
    found = _differences(model, checkpoint, task)
    refused = [name for name in found if name not in ignored]
    if refused:
        raise InputError(
            f"{checkpoint.name} does not fit the config's model: "
            f"{'; '.join(map(found.__getitem__, refused))}. Use the config that trained it, or "
            f"--load-from to fine-tune. If this is meant, set ignore_mismatch={refused}."
        )
    recorded = checkpoint.weight_settings.keys() - {"coord_order"}
    if not recorded or "map_classes" in wanted.keys() - recorded:
        warnings.warn(
            f"{checkpoint.name} does not record its classes and other settings, so they cannot be "
            "checked against the config.",
            stacklevel=2,
        )


def _in_our_layout(checkpoint: Checkpoint, task: Task) -> Checkpoint:
    if not task.other_origin(checkpoint.weights):
        shown = task.settings_in(checkpoint.weights)  # a saved config had that day's defaults
        return checkpoint._replace(weight_settings={**checkpoint.weight_settings, **shown})
    weights, settings = task.convert(checkpoint.name, checkpoint.weights, checkpoint.saved_config)
    return checkpoint._replace(weights=weights, weight_settings=settings)


def task_for(task: AnyTask, checkpoint: Checkpoint) -> AnyTask:
    """What the config leaves open is as the checkpoint has it. Build the model from this."""
    task = task.completed(_in_our_layout(checkpoint, task).weight_settings)
    if task.weight_settings().get("intensity_scale") == AUTO:
        raise InputError(
            f"{checkpoint.name} does not record its intensity_scale, and the index that trained it "
            "is not there; set dataset.intensity_scale, or use a checkpoint as training saved it"
        )
    return task


def expected_input(checkpoint: Checkpoint, task: Task) -> ExpectedInput:
    scale = checkpoint.weight_settings.get("intensity_scale", 1.0)
    in_training = scale["train"] if isinstance(scale, dict) else scale
    return ExpectedInput(checkpoint.preparation, in_training, task.ignore_mismatch)


def implies_cap(checkpoint: Checkpoint) -> bool:
    """Until record 2, `max_num_points` alone implied a `max_voxels`. Resuming hands that on."""
    is_older = checkpoint.record_version < 2 and bool(checkpoint.meta)
    return is_older or IMPLIES_CAP in checkpoint.meta


def _keep_implied_cap(model: nn.Module, checkpoint: Checkpoint, task: Task) -> None:
    if not implies_cap(checkpoint) or task.other_origin(checkpoint.weights):
        return
    models = task.model, checkpoint.saved_config.get("model") or task.model
    layers = [first_with(each, "voxel_size", "max_num_points") for each in models]
    if any(x.get("max_num_points") in (None, -1) or "max_voxels" in x for x in layers):
        return
    for layer in (each for each in model.modules() if isinstance(each, Voxelization)):
        layer.max_voxels = MMCV_MAX_VOXELS, MMCV_MAX_VOXELS
        note(
            f"{checkpoint.name} was trained with the max_voxels of {MMCV_MAX_VOXELS:,} that its "
            "config then implied, so that applies; set max_voxels=None to lift it"
        )


def load_all_weights(model: nn.Module, checkpoint: Checkpoint, task: Task) -> None:
    """For test, predict and resume, where a misfit would show only as a poor score."""
    model = unwrapped(model)
    _keep_implied_cap(model, checkpoint, task)
    checkpoint = _in_our_layout(checkpoint, task)
    _check_settings(model, checkpoint, task)
    misfits = _load(model, checkpoint).phrases(3)
    if misfits:
        raise InputError(
            f"{checkpoint.name} does not fit the config's model. Weights {'; '.join(misfits)}. Use "
            "the config that trained it, or --load-from to fine-tune."
        )


def load_fitting_weights(model: nn.Module, checkpoint: Checkpoint, task: Task) -> str:
    """For `load_from`. Returns an account of what was loaded and what was skipped."""
    model = unwrapped(model)
    checkpoint = _in_our_layout(checkpoint, task)
    changed = _differences(model, checkpoint, task)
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
