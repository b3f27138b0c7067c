"""What a config would read and how it would voxelize that, without building its host's classes."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any, Mapping

from ..data.index import Sample
from ..data.polylines import MAPTR_CLASSES
from ..data.sweeps import SweepReader
from ..diagnostics.diagnosis import too_many_lines
from ..diagnostics.inspection import Inspector, spread_positions
from ..errors import InputError
from ..maps.head import MapHead
from ..settings import dicts_in, first_with, with_defaults
from . import distributed
from .map_config import build_dataset

CHECKED_SAMPLES = 8
COUNTED_SAMPLES = 300  # whose polylines are counted, which reads no point file


def pipeline_step(pipeline: Any, name: str) -> Mapping[str, Any]:
    return next((each for each in dicts_in(pipeline) if name in str(each.get("type"))), {})


def _voxel_settings(config: Any, split: str) -> dict[str, Any]:
    layer = first_with(config.get("model"), "voxel_size", "max_num_points")
    layer = layer or first_with(config.get("model"), "voxelize").get("voxelize", {})
    cap = layer.get("max_voxels", 20000 if layer else None)
    caps = (
        layer.get("max_num_points"),
        cap[split != "train"] if isinstance(cap, (list, tuple)) else cap,
    )
    max_num_points, max_voxels = (None, None) if -1 in caps or not caps[0] else caps
    return {
        "point_cloud_range": layer.get("point_cloud_range", config.get("point_cloud_range")),
        "voxel_size": layer.get("voxel_size"),
        "max_num_points": max_num_points,
        "max_voxels": max_voxels,
    }


def map_inspector(config: Any, split: str) -> Inspector:
    dataset = build_dataset(config, split)
    settings = _voxel_settings(config, split)
    settings["point_cloud_range"] = settings["point_cloud_range"] or dataset.point_cloud_range
    settings["use_cameras"] = bool(dataset.view_reader)
    settings["queries"] = with_defaults(MapHead, config["model"].get("head"))["instances"]
    return Inspector(
        str(dataset.index.path), dataset.index, dataset.reader, classes=dataset.classes, **settings
    )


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


def host_inspector(config: Any, split: str, data_root: str | None) -> Inspector:
    """For a config of MapTR or mmdet3d, from its info file and its pipeline."""
    from ..data.sources.infos import read_infos

    described = config.get(f"{split}_dataloader") or config.get("data", {}).get(split)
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
    settings = _voxel_settings(config, split)
    settings["queries"] = first_with(config.get("model"), "num_vec_one2one").get("num_vec_one2one")
    return Inspector(str(listed), samples, reader, classes=classes * has_map, **settings)


def _check_images(inspector: Inspector, positions: list[int]) -> None:
    images = [
        each.image for at in positions for each in inspector.samples[at].cameras if each.image
    ]
    if not any((inspector.reader.root / each).exists() for each in images):
        example = f", such as {inspector.reader.root / images[0]}" if images else ""
        raise InputError(
            f"none of the {len(positions)} samples checked in {inspector.name} has an image"
            f"{example}; add the images and their calibration, and run `mmvoxel create-data` again"
        )


def _check_queries(inspector: Inspector) -> None:
    positions, queries = (
        spread_positions(len(inspector.samples), COUNTED_SAMPLES),
        inspector.queries,
    )
    counts = [inspector.count_lines(inspector.samples[at]) for at in positions]
    problem = too_many_lines(max(counts), queries)
    if problem and queries and distributed.rank() == 0:
        warnings.warn(
            f"{sum(count > queries for count in counts)} of the {len(counts)} samples checked hold "
            f"more polylines than the head has queries. Take the fullest: {problem.message}",
            stacklevel=3,
        )


def check_before_training(config: Any) -> None:
    """Stops if none of a few samples has a point in range, and warns of their other faults."""
    inspector = map_inspector(config, "train")
    positions = spread_positions(len(inspector.samples), CHECKED_SAMPLES)
    findings = [inspector.inspect(at) for at in positions]
    bad = [(each.file, each.problem) for each in findings if each.problem]
    unreadable = [(file, problem) for file, problem in bad if problem.kind == "file"]
    advice = "For every sample, run: mmvoxel inspect CONFIG"
    if unreadable:
        raise InputError(f"{unreadable[0][0]}: {unreadable[0][1].message}")
    if inspector.use_cameras:
        _check_images(inspector, positions)
    if config["model"].get("lidar_encoder", not inspector.use_cameras) and not any(
        each.in_range for each in findings
    ):
        # An empty frame does not tell why the others miss the range.
        file, problem = min(
            bad, key=lambda each: each[1].kind == "empty", default=(inspector.name, None)
        )
        raise InputError(
            f"none of the {len(findings)} samples checked has a point in range. {file}: "
            f"{problem.message if problem else ''} {advice}"
        )
    _check_queries(inspector)
    # The dataset itself warns of each empty frame and each missing image.
    said_elsewhere = ("empty", "range", "image", "queries")
    faults = [(file, problem) for file, problem in bad if problem.kind not in said_elsewhere]
    if faults and distributed.rank() == 0:
        warnings.warn(f"{faults[0][0]}: {faults[0][1].message} {advice}", stacklevel=2)
