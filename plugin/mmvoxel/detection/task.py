"""The task of another project's config: mmdet3d's or, only to inspect its data, MapTR's."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Mapping

from ..data.index import Sample
from ..data.infos import read_infos
from ..data.polylines import MAPTR_CLASSES
from ..data.sweeps import SweepReader
from ..diagnostics.inspection import Inspector
from ..errors import InputError
from ..settings import first_with, pipeline_step
from ..task import Task, by_split

_RESULT_FILES = ("pklfile", "submission", "jsonfile", "txtfile", "result")


@dataclass(frozen=True)
class DetectionTask(Task):
    """It reads the settings without building mmdet3d's classes, so it needs no mmdet3d."""

    name = "detectors"
    uses_mmdet3d = True

    config_file: str | None
    datasets: Mapping[str, Any]  # by split, with any wrappers
    lists_under_root: bool  # mmengine's ann_file is relative to the root; mmcv's starts with it
    scope: str  # of the registry that has the model

    def _weight_settings(self) -> dict[str, Any]:
        classes, normalizes = [], []
        for split in ("train", "test"):
            classes.append(first_with(self.datasets[split], "classes").get("classes"))
            loading = pipeline_step(self.datasets[split], "LoadPointsFromFile")
            normalizes.append(loading.get("norm_intensity", False) if loading else None)
        layer = first_with(self.model, "point_cloud_range", "max_num_points")
        return {
            "class_names": by_split(*classes),
            "point_cloud_range": layer.get("point_cloud_range"),
            "voxel_size": layer.get("voxel_size"),
            "grid_shape": layer.get("grid_shape"),
            "coord_order": layer.get("coord_order", "zyx") if layer else None,
            "norm_intensity": by_split(*normalizes),
        }

    def inspector(self, split: str) -> Inspector:
        dataset = first_with(self.datasets[split], "ann_file", "pipeline")
        if not dataset:
            raise InputError(
                f"{self.config_file} has no {split} dataset with an ann_file and a pipeline"
            )
        own_root = Path(dataset.get("data_root") or "")
        root, listed = Path(self.data_root or own_root), Path(dataset["ann_file"])
        if own_root in listed.parents:
            listed = root / listed.relative_to(own_root)
        elif self.lists_under_root:
            listed = root / listed
        samples = read_infos(listed)
        for sample in samples:
            _locate(sample, dataset, root)
        loading = pipeline_step(dataset["pipeline"], "LoadPointsFromFile")
        merging = pipeline_step(dataset["pipeline"], "MultiSweeps")
        reader = SweepReader(
            options={"load_dim": loading.get("load_dim", 6), "dtype": "float32"} if loading else {},
            sweeps=merging.get("sweeps_num", 10) if merging else 0,
            remove_close=float(merging.get("remove_close", False)),
        )
        settings = self._voxel_settings(split)
        settings["queries"] = first_with(self.model, "num_vec_one2one").get("num_vec_one2one")
        if any(sample.polylines for sample in samples):
            settings["classes"] = list(dataset.get("map_classes", MAPTR_CLASSES))
        return Inspector(str(listed), samples, reader, **settings)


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


def result_prefixes(
    writer: Callable[..., Any], folder: str, given: Mapping[str, Any]
) -> dict[str, str]:
    """Arguments for mmdet3d's `writer` of a submission, which else writes to a temporary folder."""
    names, taken = (f"{x}_prefix" for x in _RESULT_FILES), inspect.signature(writer).parameters
    return {x: str(Path(folder, "results")) for x in names if x in taken and not given.get(x)}
