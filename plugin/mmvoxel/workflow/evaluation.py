"""Runs a model over a dataset, on one process or many, and scores it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable, Sequence

import torch
from torch import nn
from torch.utils.data import DataLoader

from .. import distributed
from ..data.dataset import FrameDataset, collate
from ..diagnostics.expected_input import ExpectedInput
from ..errors import InputError
from ..io.files import check_replaceable, replacing
from ..progress import progress
from ..task import SHOWN_SCORE, TestFlags
from .steps import SampleResult
from .task import IndexTask

SHOWN_SAMPLES = 50


def evaluation_loader(dataset: FrameDataset, workers: int, device: torch.device) -> DataLoader:
    return DataLoader(
        dataset,
        sampler=distributed.own_share(len(dataset.positions)),
        num_workers=workers,
        collate_fn=collate,
        pin_memory=device.type == "cuda",
    )


def _check_flags(flags: TestFlags, task: IndexTask) -> None:
    flags.refuse("eval_options show task wait_time fuse_conv_bn tta ceph", task.kind)
    flags.check_out(".json")
    if not flags.show_dir and (flags.show_count or flags.score_thr is not None):
        raise InputError("--show-count and --score-thr are for the pictures; add --show-dir")
    if not set(flags.eval or ()) <= {task.metric, "mAP"}:
        raise InputError(f"--eval is {flags.eval}, but {task.kind}'s only metric is {task.metric}")


def _write_results(
    out: Path, truths_out: Path, found: Sequence[SampleResult], task: IndexTask, sensors: list[str]
) -> None:
    """In the layout of MapTR's files."""

    def entry(token: str, objects: object) -> dict[str, Any]:
        return {"sample_token": token, task.records_key: task.as_records(objects)}

    meta = {f"use_{sensor}": sensor in sensors for sensor in ("lidar", "camera")}
    results = [entry(each.token, each.predicted) for each in found]
    files = {
        out: {"meta": {**meta, "classes": task.classes}, "results": results},
        truths_out: {"GTs": [entry(each.token, each.truth) for each in found]},
    }
    for path, content in files.items():
        with replacing(path) as partial:
            partial.write_text(json.dumps(content), encoding="utf-8")


def test_on_index(
    task: IndexTask,
    load_weights: Callable[[nn.Module], None],
    expected: ExpectedInput,
    flags: TestFlags,
    device: torch.device,
) -> None:
    """Scores a checkpoint and writes its predictions, replacing none of the user's files."""
    # Here, so that training does not wait for matplotlib.
    from ..diagnostics.pictures import check_picture_path, draw_scene, file_name_for, photos_of

    _check_flags(flags, task)
    out = Path(flags.out or Path(flags.work_dir, "results.json"))
    truths_out = out.with_name(f"{out.stem}_gt.json")
    if not flags.out:
        check_replaceable(out, b'{"meta": {"use_lidar"', "choose another --work-dir")
    check_replaceable(truths_out, b'{"GTs"', "choose another --out")
    dataset, model = task.build_dataset("test"), task.build_model()
    load_weights(model)
    expected.check_dataset(str(dataset.index.path), dataset.index.preparation)
    if "lidar" in model.sensors:
        expected.check_clouds(dataset.index, dataset.reader, model.point_cloud_range)
    pictures = []
    if flags.show_dir:
        for at in range(min(len(dataset.positions), flags.show_count or SHOWN_SAMPLES)):
            pictures.append(Path(flags.show_dir, file_name_for(dataset.sample(at).token, ".png")))
            check_picture_path(pictures[-1], "choose another --show-dir")
    loader = evaluation_loader(dataset, task.workers, device)
    found = distributed.predict_all(model.to(device), loader, model.val_step)
    is_first = distributed.rank() == 0
    distributed.stop()
    if not is_first:
        return
    _write_results(out, truths_out, found, task, model.sensors)
    print(f"Wrote {out} and {truths_out.name}")
    for picture, each in zip(progress(pictures, "Drawing", shown=bool(pictures)), found):
        sample = dataset.sample(each.position)
        draw_scene(
            picture,
            dataset.points_of(sample),
            model.point_cloud_range,
            task.classes,
            each.truth,
            each.predicted,
            score_thr=SHOWN_SCORE if flags.score_thr is None else flags.score_thr,
            title=each.token,
            photos=photos_of(sample, dataset.index.root) if dataset.view_reader else (),
            ground_z=model.ground_z,
        )
    if not flags.format_only:
        print(task.score(found, model).table())
