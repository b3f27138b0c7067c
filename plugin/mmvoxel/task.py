"""What the commands need of a kind of model and its data. maps/ and detection/ each have one."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Mapping, Sequence, TypeVar

from torch import Tensor, nn

from .data.preparation import Preparation
from .diagnostics.inspection import Inspector
from .errors import InputError
from .settings import first_with

SPLITS = ("train", "val", "test")
SHOWN_SCORE = 0.3
MMCV_MAX_VOXELS = 20000  # its default, and once ours
AnyTask = TypeVar("AnyTask", bound="Task")


@dataclass
class TestFlags:
    """The choices of `mmvoxel test`. Each kind of config takes some, and refuses the rest."""

    work_dir: str = ""  # where the results go
    out: str | None = None
    format_only: bool = False
    eval: Sequence[str] | None = None
    eval_options: dict[str, Any] = field(default_factory=dict)
    show: bool = False
    show_dir: str | None = None
    show_count: int | None = None
    score_thr: float | None = None
    task: str | None = None
    wait_time: float | None = None
    fuse_conv_bn: bool = False
    tta: bool = False
    ceph: bool = False
    seed: int | None = None
    deterministic: bool = False

    def refuse(self, names: str, kind: str) -> None:
        for name in names.split():
            if getattr(self, name) != getattr(TestFlags(), name):
                raise InputError(
                    f"--{name.replace('_', '-')} does not apply to {kind}; leave it out"
                )

    def check_out(self, *suffixes: str) -> None:
        if self.out and not self.out.endswith(suffixes):
            raise InputError(
                f"--out is {self.out}, but this model's results are a {suffixes[0]} file"
            )


@dataclass(frozen=True)
class Task(ABC):
    """A config's model and datasets, without anything that is meant for its runner."""

    name: ClassVar[str]  # of its adapter, in each folder of train/runners/
    uses_mmdet3d: ClassVar[bool]  # whether the config is one of mmdet3d's, which its adapter tests

    model: Mapping[str, Any]
    point_cloud_range: Sequence[float] | None
    data_root: str | None
    ignore_mismatch: Sequence[str]  # the weight settings that may differ from a checkpoint's

    @abstractmethod
    def inspector(self, split: str) -> Inspector:
        """What the split would read, and how the model would voxelize that."""

    @abstractmethod
    def _weight_settings(self) -> dict[str, Any]:
        """With None for each that the config does not tell."""

    def weight_settings(self) -> dict[str, Any]:
        """The settings that weights are trained for, though no shape shows it, as plain values."""
        known = {name: each for name, each in self._weight_settings().items() if each is not None}
        return json.loads(json.dumps(known, default=_as_plain))

    def settings_in(self, weights: Mapping[str, Tensor]) -> dict[str, Any]:
        """The weight settings that the weights themselves show."""
        return {}

    def completed(self: AnyTask, trained: Mapping[str, Any]) -> AnyTask:
        """Settles what the config leaves open: by these weight settings, or else by the data."""
        return self

    def preparation(self) -> Preparation:
        """How the clouds that it trains on were made."""
        return Preparation()

    def check_data(self) -> None:
        """Refuses data from which training would learn nothing."""
        return None

    def other_origin(self, weights: Mapping[str, Tensor]) -> str | None:
        """The project whose own code saved these weights, if they must be converted."""
        return None

    @staticmethod
    def convert(
        name: str, weights: Mapping[str, Tensor], saved_config: Mapping[str, Any]
    ) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Weights of another origin in our layout, and their weight settings."""
        raise NotImplementedError

    def load_pretrained(self, model: nn.Module) -> str | None:
        """Gives published weights to the parts that no checkpoint filled. Returns what it did."""
        return None

    def _voxel_settings(self, split: str) -> dict[str, Any]:
        """Arguments of `Inspector`."""
        layer = first_with(self.model, "voxel_size", "max_num_points")
        layer = layer or first_with(self.model, "voxelize").get("voxelize", {})
        max_num_points = layer.get("max_num_points")
        types = (x.get("type") for x in (layer, first_with(self.model, "voxel_layer")))
        is_mmcvs = self.uses_mmdet3d and not any("mmvoxel" in str(each) for each in types)
        max_voxels = layer.get("max_voxels", MMCV_MAX_VOXELS if is_mmcvs else None)
        if isinstance(max_voxels, (list, tuple)):
            max_voxels = max_voxels[0 if split == "train" else 1]
        if not max_num_points or -1 in (max_num_points, max_voxels):
            max_num_points = max_voxels = None
        return {
            "point_cloud_range": layer.get("point_cloud_range", self.point_cloud_range),
            "voxel_size": layer.get("voxel_size"),
            "max_num_points": max_num_points,
            "max_voxels": max_voxels,
        }


def by_split(train: object, test: object) -> object:
    """One value, or both if the splits disagree."""
    if train is None or test is None or train == test:
        return test if train is None else train
    return {"train": train, "test": test}


def _as_plain(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)
