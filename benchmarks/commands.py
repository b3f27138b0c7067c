"""Times each command on a small and a large input, from the start of Python, beside a floor.

The floor is a process that imports torch, reads the command's input, and writes as many files of
the same sizes. If the command runs a model, the floor adds the model's own passes.
"""

from __future__ import annotations

import json
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

import numpy as np

from .bags import write_posed_bag, write_unposed_bag
from .processes import HERE, mmvoxel, python
from .town import make_town, true_map, write_noisy_frames, write_town
from .workloads import DATA

SIZES = (40, 400)  # frames
CONFIG = "mmvoxel::mmengine/maptrv2_lidar_custom_maptr_head.py"
MODEL = f"{CONFIG} run/epoch_1.pth"
BAG = "drive.bag --pose-topic PoseStamped --body-frame lidar"

_FLOOR = """
import json, os, sys, torch
read, sizes, config, split = json.load(open(sys.argv[1]))
for path in read:
    with open(path, "rb") as file:
        while file.read(1 << 20):
            pass
for number, size in enumerate(sizes):
    with open(f"floor/{number}", "wb") as file:
        file.write(bytes(size))
        os.fsync(file.fileno())
if split:
    from mmvoxel.train.config import load_index_task
    task = load_index_task(config, []).completed({})
    model, dataset = task.build_model().train(split == "train"), task.build_dataset(split)
    batch = [dataset[0]] * (task.batch_size if model.training else 1)
    for _ in range(len(dataset) // len(batch)):
        sum(model(batch).values()).backward() if model.training else model.predict_samples(batch)
"""


class Command(NamedTuple):
    name: str
    words: str
    reads: str = ""
    writes: str = ""
    passes: str = ""  # the split that the model goes through
    folder: str = "."  # where it is run
    needs: str = "torch"


# In an order in which each one's input is written before it.
ON_RECORDINGS = [
    Command("extract, a bag", f"extract {BAG} --out drive", "drive.bag", "drive"),
    Command(
        "create-data, a bag",
        f"create-data custom {BAG} --map lane.geojson --out stored",
        "drive.bag",
        "stored",
    ),
    Command(
        "extract --odometry",
        "extract street.bag --odometry --out traced",
        *("street.bag", "traced"),
        needs="kiss_icp",
    ),
]
ON_FOLDERS = [
    Command("inspect", "inspect drive --range -40 -40 -3 40 40 3 --voxel-size .1 .1 .2", "drive"),
    Command("stitch", "stitch drive --out ground/ground.vrt", "drive", "ground"),
    Command(
        "create-data simulated", "create-data simulated --train {0} --val 1 --out new", "", "new"
    ),
    Command("create-data, a folder", "create-data custom town --out data/custom", "town", "data"),
    Command(
        "train",
        f"train {CONFIG} --work-dir run --no-validate --cfg-options train_cfg.max_epochs=1",
        *("town/back", "run", "train"),
    ),
    Command("test", f"test {MODEL} --work-dir tested", "town/there", "tested", "test"),
    Command("evaluate, frames", "evaluate tested/results.json tested/results_gt.json", "tested"),
    Command(
        "predict", f"predict {MODEL} town/there --out-dir drawn", "town/there", "drawn", "test"
    ),
    Command(
        "predict --no-pictures",
        f"predict {MODEL} town/there --out-dir found --no-pictures",
        *("town/there", "found", "test"),
    ),
    Command("fuse", "fuse noisy --out fused/map.geojson", "noisy", "fused"),
    Command("evaluate, a map", "evaluate fused/map.geojson town/map.geojson", "fused"),
]
OF_ONE_SIZE = [
    Command("create-data av2", f"create-data av2 {DATA}/av2/sensor --out av2", "", "av2"),
    Command("export --split", f"export {MODEL} --split --out onnx/model.onnx", "run", "onnx"),
    Command("scan", "scan", "project", folder="project"),
    Command("setup --dry-run", "setup --dry-run", "project", folder="project"),
    Command("doctor", "doctor", "project", folder="project"),
    Command("run", "run setup.py", folder="project"),
    Command("where", "where library"),
    Command("--help", "--help"),
]
EVERY = [*ON_RECORDINGS, *ON_FOLDERS, *OF_ONE_SIZE]


def _files(path: Path) -> list[Path]:
    return [each for each in (path, *path.rglob("*")) if each.is_file()]


def _write_inputs(folder: Path, frames: int) -> None:
    write_posed_bag(folder / "drive.bag", frames)
    write_unposed_bag(folder / "street.bag", frames)
    (folder / "lane.geojson").write_text(json.dumps({"lane": [[[0, 2], [2 * frames, 2]]]}))
    write_town(folder / "town", 1.5 * frames)
    road, street = make_town(1.5 * frames)
    poses = [road.pose(along, 1) for along in 1.5 * np.arange(frames)]
    write_noisy_frames(folder / "noisy", true_map(street), poses)


def _add_project(project: Path) -> None:
    """A checkout of mmdet3d, where that is installed, and otherwise the tests' small project."""
    found = find_spec("mmdet3d")
    source = Path(found.origin).parent if found and found.origin else HERE / "tests/old_project"
    shutil.copytree(source, project / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    (project / "setup.py").touch()


def _measured(command: Command, folder: Path, frames: int) -> str:
    words = command.words.format(frames).split()
    done = mmvoxel(*words, cwd=folder / command.folder, may_find_faults=True)
    read = [str(each) for each in _files(folder / command.reads)] if command.reads else []
    sizes = [x.stat().st_size for x in _files(folder / command.writes)] if command.writes else []
    (folder / "floor").mkdir(exist_ok=True)
    (folder / "floor/job").write_text(json.dumps([read, sizes, CONFIG, command.passes]))
    floor = python("-c", _FLOOR, "floor/job", cwd=folder)
    ratio, cores = done.seconds / floor.seconds, done.cpu_seconds / done.seconds
    return f"{done.seconds:.1f} ({ratio:.1f}x) | {cores:.1f} | {done.megabytes:,.0f}"


def run(commands: Sequence[Command], sizes: Sequence[int] = SIZES) -> Iterator[str]:
    """The lines of a table: seconds, with that time over the floor's in parentheses."""
    cells: dict[str, list[str]] = {}
    commands = [each for each in commands if find_spec(each.needs)]
    for frames in sizes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            _write_inputs(folder, frames)
            _add_project(folder / "project")
            for command in (x for x in commands if frames == sizes[0] or x not in OF_ONE_SIZE):
                cells.setdefault(command.name, []).append(_measured(command, folder, frames))
    heads = (f"{frames} frames, s | Cores | MB" for frames in sizes)
    yield f"| Command | {' | '.join(heads)} |\n{'|---' * (1 + 3 * len(sizes))}|"
    for name, own in cells.items():
        yield f"| {name} | {' | '.join(own)} |"
