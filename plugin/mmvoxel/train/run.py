"""The record of a run: all that its config and its flags say, as typed values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Mapping

from ..task import Task
from .generations import Generation
from .parallel import Parallel
from .work_dir import WorkDir

RawConfig = Any  # the `Config` of mmcv 1.x or of mmengine, whichever is installed


@dataclass
class TrainFlags:
    """The choices of `mmvoxel train`. Where one is None or False, the config decides."""

    work_dir: str | None = None
    resume: str | None = None  # a checkpoint, or "auto" for the latest
    load_from: str | None = None
    no_validate: bool = False
    seed: int | None = None
    deterministic: bool = False
    amp: bool = False
    auto_scale_lr: bool = False
    sync_bn: str | None = None
    ceph: bool = False


@dataclass(frozen=True)
class Run:
    task: Task
    flags: TrainFlags
    generation: Generation | None  # a config that is never trained need name no runner
    config_file: str
    config_text: Callable[..., str]  # the config to save, with any settings changed by name
    raw_config: RawConfig  # only for the adapters in runners/
    work_dir: WorkDir
    resume: str | None  # a checkpoint, or "auto" for the latest
    load_from: str | None
    optimizer: str  # its class's name
    seed: int | None  # the top-level one of mmcv 1.x
    randomness: Mapping[str, Any]  # mmengine's `seed`, `deterministic` and `diff_rank_seed`
    allow_tf32: bool | None
    process_group: Mapping[str, Any]  # for `distributed.start`
    parallel: Parallel
