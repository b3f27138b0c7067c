"""Runs a model over a dataset, on one process or many, and scores it."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Sequence

import numpy as np
import torch
from torch.utils.data import DataLoader

from .. import distributed
from ..data.dataset import MapDataset, collate
from ..diagnostics.expected_input import ExpectedInput
from ..errors import InputError
from ..io.files import check_replaceable
from ..progress import progress
from ..task import SHOWN_SCORE, TestFlags
from .base import SampleResult
from .metric import THRESHOLDS, MapScores, chamfer_ap
from .model import MapTRv2
from .results import write_results, write_truths
from .task import MapTask

SHOWN_SAMPLES = 50


def evaluation_loader(dataset: MapDataset, workers: int, device: torch.device) -> DataLoader:
    return DataLoader(
        dataset,
        sampler=distributed.own_share(len(dataset.positions)),
        num_workers=workers,
        collate_fn=collate,
        pin_memory=device.type == "cuda",
    )


def score(results: Sequence[SampleResult], classes: Sequence[str], dims: int) -> MapScores:
    predictions = [result.predicted for result in results]
    return chamfer_ap(predictions, [result.truth for result in results], classes, dims)


def check_save_best(where: str, names: str | Sequence[str] | None, classes: Sequence[str]) -> None:
    """Now, and not after the first validation."""
    zeros = np.zeros((len(classes), len(THRESHOLDS)))
    known = [*MapScores(classes, zeros, zeros[:, 0], zeros[:, 0]).as_dict(), "auto"]
    for name in [names] if isinstance(names, str) else names or ():
        if name not in known:
            raise InputError(f"{where}.save_best is {name!r}; use one of {', '.join(known)}")


def _check_flags(flags: TestFlags) -> None:
    flags.refuse("eval_options show task wait_time fuse_conv_bn tta ceph", "a map model")
    flags.check_out(".json")
    if not flags.show_dir and (flags.show_count or flags.score_thr is not None):
        raise InputError("--show-count and --score-thr are for the pictures; add --show-dir")
    if not set(flags.eval or ()) <= {"chamfer", "mAP"}:
        raise InputError(f"--eval is {flags.eval}, but a map model's only metric is chamfer")


def test_map(
    task: MapTask,
    load_weights: Callable[[MapTRv2], None],
    expected: ExpectedInput,
    flags: TestFlags,
    device: torch.device,
) -> None:
    """Scores a checkpoint and writes its predictions, replacing none of the user's files."""
    # Here, so that training does not wait for matplotlib.
    from ..diagnostics.pictures import check_picture_path, draw_scene, file_name_for, photos_of

    _check_flags(flags)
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
    write_results(out, [(x.token, x.predicted) for x in found], model.classes, model.sensors)
    write_truths(truths_out, [(x.token, x.truth) for x in found], model.classes)
    print(f"Wrote {out} and {truths_out.name}")
    for picture, each in zip(progress(pictures, "Drawing", shown=bool(pictures)), found):
        sample = dataset.sample(each.position)
        draw_scene(
            picture,
            dataset.points_of(sample),
            model.point_cloud_range,
            model.classes,
            truth=each.truth,
            predicted=each.predicted,
            score_thr=SHOWN_SCORE if flags.score_thr is None else flags.score_thr,
            title=each.token,
            photos=photos_of(sample, dataset.index.root) if dataset.view_reader else (),
            ground_z=model.ground_z,
        )
    if not flags.format_only:
        print(score(found, model.classes, model.dims).table())
