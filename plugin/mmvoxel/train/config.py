"""Reads a config of either generation, applies the command line to it, and makes its record.

The raw config goes from here only to overrides.py, saved_config.py and its runner's adapter.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import importlib.util
import os
import re
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any, Sequence

from ..detection.box_task import BoxTask
from ..detection.model_settings import PREFIXES
from ..detection.task import DetectionTask
from ..diagnostics.inspection import Inspector
from ..errors import InputError, MissingFileError, MissingPackageError, UserError
from ..maps.task import MapTask, own_class
from ..other_packages import has_mmcv1, is_installed, patched
from ..settings import type_name, value_at
from ..standins.for_configs import supply_ops
from ..task import SPLITS, Task, TestFlags
from ..workflow.task import IndexTask
from .generations import MMCV1, MMENGINE, generation_of, optimizer_name, require_mmdet3d
from .overrides import move_data_root, override, parse_options, set_data_root, undo_copying
from .packaged_configs import locate, packaged_bases
from .parallel import Parallel
from .registries import register
from .registries.shared import registered_class
from .run import RawConfig, Run, TrainFlags
from .saved_config import as_text
from .work_dir import WorkDir, is_saved_config


def _config_class() -> Any:
    if has_mmcv1():
        return importlib.import_module("mmcv").Config
    if is_installed("mmengine"):
        return importlib.import_module("mmengine").Config
    raise MissingPackageError(
        "reading a config needs mmengine or mmcv 1.x; run: pip install mmengine"
    )


def _require_inherited_mmdet3d(file: str) -> None:
    """A config that inherits from mmdet3d's can be read only with that mmdet3d."""
    text = Path(file).read_bytes() if os.path.isfile(file) else b""
    if re.search(rb"mmdet3d::|from mmdet3d\.|read_base\(", text):
        require_mmdet3d(MMENGINE)
    elif b"mmdet3d.__path__" in text:
        require_mmdet3d(MMCV1)


def read_config(path: str | os.PathLike[str]) -> RawConfig:
    """Any OpenMMLab config as it is written. Its `custom_imports` are not imported."""
    path = os.fspath(path)
    if path.startswith("mmdet3d::") and not is_installed("mmdet3d"):
        require_mmdet3d(MMCV1 if has_mmcv1() else MMENGINE)
    files_read = [locate(path)]
    if not os.path.isfile(files_read[0]):
        raise MissingFileError(f"there is no config file {path}")
    config_class = _config_class()
    try:
        with packaged_bases(config_class, files_read):
            return config_class.fromfile(files_read[0], import_custom_modules=False)
    except Exception as error:  # a config is a program, and can raise anything
        # mmcv 1.x leaves a temporary file in those frames, which complains when it is freed.
        with patched(sys, "unraisablehook", lambda unraisable: None):
            traceback.clear_frames(error.__traceback__)
        for file in files_read:
            _require_inherited_mmdet3d(file)
        if isinstance(error, UserError):
            raise
        cause = " ".join(str(error).split())
        raise InputError(f"{path} cannot be read: {type(error).__name__}: {cause}") from error


def _custom_modules(config: RawConfig) -> list[str]:
    """Those of `custom_imports`. They may lie in the current folder, as under `python -m`."""
    named = (config.get("custom_imports") or {}).get("imports") or []
    modules = [named] if isinstance(named, str) else list(named)
    if not all(importlib.util.find_spec(each.partition(".")[0]) for each in modules):
        sys.path.append(os.getcwd())
    return modules


def import_custom_modules(config: RawConfig) -> None:
    for module in _custom_modules(config):
        try:
            importlib.import_module(module)
        except ImportError as error:
            is_its_own = f"{module}.".startswith(f"{error.name}.")  # and not one that it imports
            if config.custom_imports.get("allow_failed_imports"):
                warnings.warn(f"custom_imports: {module} is left out: {error}", stacklevel=2)
            elif isinstance(error, ModuleNotFoundError) and is_its_own:
                raise MissingPackageError(
                    f"custom_imports has {module!r}, which Python cannot find; install it, or put "
                    "its folder on PYTHONPATH"
                ) from None
            else:
                raise


def _is_on_index(config: RawConfig) -> bool:
    """By the model or, since a user's subclass may not be imported yet, by the dataset."""
    reads_index = str(value_at(config, "data.train.ann_file")).endswith(".jsonl")
    return bool(own_class(config.get("model")) or (reads_index and config.get("model") is not None))


def task_of(config: RawConfig) -> Task:
    """Also of the plain dict that a checkpoint's saved config gives."""
    model, ignored = config.get("model") or {}, config.get("ignore_mismatch") or []
    shared: dict[str, Any] = {
        "model": model,
        "point_cloud_range": config.get("point_cloud_range"),
        "ignore_mismatch": [ignored] if isinstance(ignored, str) else ignored,
    }
    if _is_on_index(config):
        shared["data_root"] = config.get("data_root")
        shared.update({name: config.get(name) or {} for name in ("dataset", "data")})
        if type_name(model) in PREFIXES:
            sizes = {name: config.get(name) for name in ("cell_size", "bright_intensity")}
            return BoxTask(**shared, **sizes, listed_classes=config.get("class_names"))
        found = registered_class(model.get("type"))
        return MapTask(**shared, listed_classes=config.get("map_classes"), registered_class=found)
    return DetectionTask(
        **shared,
        data_root=None,  # each dataset has its own
        config_file=getattr(config, "filename", None),
        datasets={  # as either runner has them, since a config that is only inspected names none
            split: config.get(f"{split}_dataloader") or value_at(config.get("data"), split)
            for split in SPLITS
        },
        lists_under_root="train_dataloader" in config,
        scope=config.get("default_scope", "mmdet3d"),
    )


def _is_for_mmdet3d_1_0(config: RawConfig) -> bool:
    return generation_of(list(config)) is MMCV1 and not _is_on_index(config)


def apply_flags(
    config: RawConfig, options: Sequence[str] = (), data_root: str | None = None
) -> Task:
    """Applies --cfg-options and --data-root, and imports what the config names."""
    overrides, written = parse_options(options), task_of(config)
    if isinstance(written, BoxTask):
        require_mmdet3d(MMENGINE)
    elif isinstance(written, MapTask):
        undo_copying(config, written.dataset_defaults())
    elif config.get("plugin"):
        raise InputError(
            "this config has plugin=True, so it needs its own project's script; start that with: "
            "mmvoxel run tools/train.py CONFIG"
        )
    else:
        require_mmdet3d(generation_of(list(config)))
        root_option = overrides.pop("data_root", None)
        if data_root or root_option:  # first, so that a path among the overrides stays as given
            move_data_root(config, str(data_root or root_option))
    override(config, overrides)
    if data_root and not written.uses_mmdet3d:
        set_data_root(config, str(data_root))
    supply_ops(config.get("model"), _custom_modules(config), not isinstance(written, MapTask))
    register()
    import_custom_modules(config)
    task = task_of(config)
    if isinstance(task, IndexTask):
        task.check_settings()
    return task


def _default_work_dir(config: RawConfig) -> str:
    """A run's saved config belongs to the folder that it lies in, wherever that has been moved."""
    file, of_a_run = Path(config.filename), ("*.pth", "last_checkpoint", "*.log.json")
    if is_saved_config(file) and any(any(file.parent.glob(each)) for each in of_a_run):
        return str(file.parent)
    return f"work_dirs/{file.stem}"


def _to_resume(config: RawConfig, flags: TrainFlags) -> str | None:
    """A checkpoint, or "auto" for the latest."""
    if flags.resume not in (None, "auto") and flags.load_from:
        raise InputError("--resume CHECKPOINT and --load-from both give the weights; keep one")
    if flags.resume is not None or flags.load_from:
        return flags.resume
    # mmengine's `resume` takes its file from `load_from`.
    named = config.get("resume_from") or (config.get("resume") and config.get("load_from"))
    if named and named == config.get("load_from"):
        config.load_from = None  # or the saved config would fine-tune from it
    return named or ("auto" if config.get("resume") or config.get("auto_resume") else None)


def _run_of(config: RawConfig, task: Task, flags: TrainFlags) -> Run:
    """It writes the flags that both runners share into the config, which then repeats the run."""
    config.work_dir = flags.work_dir or config.get("work_dir") or _default_work_dir(config)
    if flags.load_from:
        config.load_from, config.resume, config.resume_from = flags.load_from, False, None
    if flags.sync_bn:
        config.sync_bn = None if flags.sync_bn == "none" else flags.sync_bn
    if flags.auto_scale_lr:
        config.auto_scale_lr = {**config.get("auto_scale_lr", {}), "enable": True}
    generation, resume = generation_of(list(config)), _to_resume(config, flags)
    places = generation or MMENGINE
    hook = value_at(config, places.checkpoint_hook) or {}
    return Run(
        task=task,
        flags=flags,
        generation=generation,
        config_file=config.filename,
        config_text=functools.partial(as_text, config),
        raw_config=config,
        work_dir=WorkDir(config.work_dir, hook.get("out_dir"), hook.get("filename_tmpl")),
        resume=resume,
        load_from=config.get("load_from"),
        optimizer=optimizer_name(value_at(config, places.optimizer)),
        seed=config.pop("seed", None),
        randomness=config.get("randomness") or {},
        allow_tf32=config.get("allow_tf32"),
        process_group=config.get("dist_params") or value_at(config, "env_cfg.dist_cfg") or {},
        parallel=Parallel(*map(config.get, Parallel._fields)),
    )


def load_for_training(
    path: str, options: Sequence[str], data_root: str | None, flags: TrainFlags
) -> Run:
    config = read_config(path)
    task = apply_flags(config, options, data_root)
    if isinstance(task, MapTask) and (flags.amp or config.get("fp16") is not None):
        config.model.mixed_precision = True
        task = dataclasses.replace(task, model=config.model)
    return _run_of(config, task, flags)


def load_for_testing(
    path: str,
    options: Sequence[str],
    data_root: str | None,
    flags: TestFlags,
    old_options: Sequence[str],
) -> Run:
    """`old_options` are --options, which mmdet3d 1.0 gives to the metric and 1.1 to the config."""
    config = read_config(path)
    if _is_for_mmdet3d_1_0(config):
        flags.eval_options.update(parse_options(old_options))
    else:
        options = [*options, *old_options]
    task = apply_flags(config, options, data_root)
    for name in ("test_dataloader", "test_evaluator", "test_cfg"):
        if isinstance(task, IndexTask) and config.get(name):
            raise InputError(f"{task.kind} is tested on data.test, so leave {name} out")
    return _run_of(config, task, TrainFlags())


def load_for_export(path: str, options: Sequence[str]) -> Task:
    config = read_config(path)
    if _is_for_mmdet3d_1_0(config):
        raise InputError("this config is for mmdet3d 1.0, but only those of 1.1 or later export")
    return apply_flags(config, options)


def load_index_task(
    path: str, options: Sequence[str] = (), data_root: str | None = None
) -> IndexTask:
    config = read_config(path)
    task = apply_flags(config, options, data_root) if _is_on_index(config) else None
    if not isinstance(task, IndexTask):
        raise InputError(
            f"{path} does not train on an index, so its frames cannot be prepared; use `mmvoxel "
            "test`, or train from mmvoxel::mmengine/detectors/centerpoint_custom.py"
        )
    return task


def inspectors_for(
    path: str, splits: Sequence[str], options: Sequence[str], data_root: str | None
) -> list[Inspector]:
    """The config may be for a project that is not installed."""
    config = read_config(path)
    if _is_on_index(config):
        task = apply_flags(config, options, data_root)
    else:
        override(config, parse_options(options))
        task = dataclasses.replace(task_of(config), data_root=data_root)
    return [task.completed({}).inspector(split) for split in splits]
