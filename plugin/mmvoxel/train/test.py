"""Scores a checkpoint, and writes its predictions."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Sequence

import torch

from .. import distributed
from ..errors import InputError
from ..io.files import check_replaceable
from ..maps.task import build_dataset, build_model, loader_sizes
from ..progress import progress
from .checkpoints import Checkpoint
from .meaning import Meaning
from .weights import load_all_weights

SHOWN_SAMPLES, SHOWN_SCORE = 50, 0.3


@dataclass
class TestFlags:
    """The command line's choices. Each kind of config takes some of them, and refuses the rest."""

    work_dir: str | None = None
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

    def folder(self, checkpoint: Checkpoint) -> Path:
        """Where the results go."""
        return Path(
            self.work_dir or ("." if "://" in checkpoint.name else Path(checkpoint.name).parent)
        )


def test_map(
    config: Any, checkpoint: Checkpoint, meaning: Meaning, flags: TestFlags, device: torch.device
) -> None:
    from ..diagnostics.pictures import check_picture_path, draw_scene, file_name_for, photos_of
    from ..maps import results
    from ..maps.evaluation import evaluation_loader, predict_dataset, score

    flags.refuse("eval_options show task wait_time fuse_conv_bn tta ceph", "a map model")
    flags.check_out(".json")
    if not flags.show_dir and (flags.show_count or flags.score_thr is not None):
        warnings.warn("--show-count and --score-thr need --show-dir", stacklevel=2)
    if not set(flags.eval or ()) <= {"chamfer", "mAP"}:
        raise InputError(f"--eval is {flags.eval}, but a map model's only metric is chamfer")
    out = Path(flags.out or flags.folder(checkpoint) / "results.json")
    truths_out = out.with_name(f"{out.stem}_gt.json")
    if not flags.out:
        check_replaceable(out, b'{"meta": {"use_lidar"', "choose another --work-dir")
    check_replaceable(truths_out, b'{"GTs"', "choose another --out")
    dataset, model = build_dataset(config, "test"), build_model(config)
    load_all_weights(model, checkpoint, meaning)
    shown = range(len(dataset.positions))[
        : (flags.show_count or SHOWN_SAMPLES) * bool(flags.show_dir)
    ]
    pictures = [
        Path(str(flags.show_dir), file_name_for(dataset.sample(at).token, ".png")) for at in shown
    ]
    for picture in pictures:
        check_picture_path(picture, "choose another --show-dir")

    loader = evaluation_loader(dataset, loader_sizes(config)[1], device)
    found = predict_dataset(model.to(device), loader)
    is_first = distributed.rank() == 0
    distributed.stop()
    if not is_first:
        return
    predictions = [(each.token, each.predicted) for each in found]
    results.write_results(out, predictions, model.classes, model.sensors)
    results.write_truths(truths_out, [(each.token, each.truth) for each in found], model.classes)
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
