"""What a config of ours, of MapTR or of mmdet3d would read, without importing its host."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, Sequence

from ..data.index import Sample
from ..data.infos import read_infos
from ..data.polylines import MAPTR_CLASSES
from ..data.sweeps import SweepReader
from ..diagnostics.inspection import Inspector
from ..errors import InputError
from ..maps.data_checks import map_inspector, voxel_settings
from ..maps.task import is_map_config
from ..settings import first_with, pipeline_step
from .config import apply_flags, read_config
from .generations import dataset_in
from .overrides import override, parse_options


def _locate(sample: Sample, dataset: Mapping[str, Any], root: Path) -> None:
    """Each generation and dataset has its own rule for where a listed file is."""
    prefixes = dataset.get("data_prefix") or {}
    for sweep in (sample.frame, *sample.sweeps):
        name = Path(sweep.points).name
        if "pts_prefix" in dataset:
            choices = [root / dataset.get("split", "training") / dataset["pts_prefix"] / name]
        elif prefixes and sweep is sample.frame:
            choices = [root / prefixes.get("pts", "") / sweep.points]
        elif prefixes:
            choices = [root / prefixes.get(key, "") / name for key in ("sweeps", "pts")]
        else:
            choices = [Path(sweep.points), root / sweep.points]
        sweep.points = str(next((path for path in choices if path.is_file()), choices[0]))


def _host_inspector(config: Any, split: str, data_root: str | None) -> Inspector:
    """For a config of MapTR or mmdet3d, from its info file and its pipeline."""
    described = dataset_in(config, split)
    dataset = first_with(described, "ann_file", "pipeline")
    if not dataset:
        raise InputError(
            f"{config.filename} has no {split} dataset with an ann_file and a pipeline"
        )
    own_root = Path(dataset.get("data_root") or "")
    root, listed = Path(data_root or own_root), Path(dataset["ann_file"])
    # mmengine's is relative to the root, and mmcv's starts with it.
    if own_root in listed.parents or "train_dataloader" in config:
        listed = root / (listed.relative_to(own_root) if own_root in listed.parents else listed)
    samples = read_infos(listed)
    for sample in samples:
        _locate(sample, dataset, root)
    loading, merging = (
        pipeline_step(dataset["pipeline"], name) for name in ("LoadPointsFromFile", "MultiSweeps")
    )
    reader = SweepReader(
        options={"load_dim": loading.get("load_dim", 6), "dtype": "float32"} if loading else {},
        sweeps=merging.get("sweeps_num", 10) if merging else 0,
        remove_close=float(merging.get("remove_close", False)),
    )
    classes = list(dataset.get("map_classes", MAPTR_CLASSES))
    has_map = any(sample.polylines for sample in samples)
    settings = voxel_settings(config, split)
    settings["queries"] = first_with(config.get("model"), "num_vec_one2one").get("num_vec_one2one")
    return Inspector(str(listed), samples, reader, classes=classes * has_map, **settings)


def inspectors_for(
    path: str, splits: Sequence[str], options: Sequence[str], data_root: str | None
) -> list[Inspector]:
    config = read_config(path)
    if is_map_config(config):
        apply_flags(config, options, data_root)
        return [map_inspector(config, split) for split in splits]
    override(config, parse_options(options))
    return [_host_inspector(config, split, data_root) for split in splits]
