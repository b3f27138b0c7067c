"""Times training, loading, predicting and the demo, in turn with another checkout."""

from __future__ import annotations

import json
import re
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Callable, Dict, Iterator, Sequence

from mmvoxel.train.config import load_index_task

from .nuscenes_frames import write_frames
from .processes import HERE, mmvoxel, python

LIDAR, FUSION, DEMO = (
    f"configs/mmengine/maptrv2_{name}.py"
    for name in ("lidar_nuscenes_maptr_head", "fusion_nuscenes", "lidar_demo_maptr_head")
)
FRAMES, ROUNDS = 6, 3
Figures = Dict[str, float]

_LOADING = """
import json, statistics, sys, time, torch, mmvoxel
torch.set_num_threads(1)  # as in a worker
dataset, times = mmvoxel.MapDataset(**json.loads(sys.argv[1])), []
for at in [*range(len(dataset))] * 5:
    start = time.perf_counter()
    dataset[at]
    times.append(time.perf_counter() - start)
print(1000 * statistics.median(times))
"""


def training(checkout: Path, folder: Path) -> Figures:
    """A step is as the runner's log has it, with its loading and its update."""
    options = "data.samples_per_gpu=1", "data.workers_per_gpu=0", "train_cfg.max_epochs=1"
    logging = "default_hooks.logger.interval=1", "log_processor.window_size=1"
    done = mmvoxel(
        *("train", checkout / LIDAR, "--data-root", folder / "frames", "--no-validate"),
        *("--work-dir", folder / "full", "--cfg-options", *options, *logging),
        checkout=checkout,
    )
    shutil.rmtree(folder / "full")
    steps = [float(each) for each in re.findall(r" time: ([\d.]+)", done.output)]
    return {
        "A training step of the full lidar model, s": statistics.median(steps[1:]),
        "Its peak memory, MB": done.megabytes,
    }


def loading(checkout: Path, folder: Path) -> Figures:
    figures = {}
    for name, config in (("lidar", LIDAR), ("fusion", FUSION)):
        task = load_index_task(str(HERE / config), [f"data_root={folder / 'frames'}"])
        done = python("-c", _LOADING, json.dumps(task.dataset_settings("train")), checkout=checkout)
        figures[f"A {name} sample from one loader worker, ms"] = float(done.output.split()[-1])
    return figures


def _weights_of(checkout: Path, folder: Path) -> Path:
    return folder / ("own.pth" if checkout == HERE else "other.pth")


def demo(checkout: Path, folder: Path) -> Figures:
    """The commands of `make demo`."""
    data, run = ("--data-root", folder / "scenes"), folder / "demo"
    for earlier in (data[1], run):
        shutil.rmtree(earlier, ignore_errors=True)
    done = [mmvoxel("create-data", "simulated", "--out", data[1], checkout=checkout)]
    done.append(mmvoxel("train", checkout / DEMO, *data, "--work-dir", run, checkout=checkout))
    last = max(run.glob("epoch_*.pth"), key=lambda each: each.stat().st_mtime)
    drawing = "--show-dir", run / "pictures", "--show-count", 12
    done.append(mmvoxel("test", checkout / DEMO, last, *data, *drawing, checkout=checkout))
    shutil.copyfile(last, _weights_of(checkout, folder))
    return {
        "`make demo`, s": sum(each.seconds for each in done),
        "Its score, mAP": float(re.findall(r"mAP\W+([\d.]+)", done[-1].output)[-1]),
    }


def predicting(checkout: Path, folder: Path) -> Figures:
    """With the weights that `demo` left."""
    words = checkout / DEMO, _weights_of(checkout, folder), folder / "scenes/val.jsonl"
    done = mmvoxel("predict", *words, "--out-dir", folder / "predictions", checkout=checkout)
    written = [each.stat().st_mtime for each in (folder / "predictions").glob("*.png")]
    shutil.rmtree(folder / "predictions")
    return {
        "`predict` of its 200 frames, with pictures, s": done.seconds,
        "One of those frames, ms": 1000 * (max(written) - min(written)) / (len(written) - 1),
    }


def _rows(
    measure: Callable[[Path, Path], Figures], checkouts: list[Path], folder: Path, rounds: int
) -> Iterator[str]:
    found = [[measure(checkout, folder) for checkout in checkouts] for _ in range(rounds)]
    for name in found[0][0]:
        own, *others = (statistics.median(x[name] for x in runs) for runs in zip(*found))
        cells = [f"{float(f'{each:.3g}'):,g}" for each in (own, *others)]
        yield f"| {' | '.join([name, *cells, *(f'{x / own:.2f}' for x in others)])} |"


def run(others: Sequence[Path]) -> Iterator[str]:
    """The lines of a table."""
    checkouts = [HERE, *(each.resolve() for each in others)]
    names = ["Job", "This checkout", *(x.name for x in checkouts[1:]), *["Ratio"] * len(others)]
    yield f"| {' | '.join(names)} |\n{'|---' * len(names)}|"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_frames(folder / "frames", FRAMES)
        for measure in (training, loading, demo, predicting):
            yield from _rows(measure, checkouts, folder, 1 if measure is demo else ROUNDS)
