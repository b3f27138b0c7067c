"""A signal or a full disk ends a command with one line, and leaves nothing behind."""

import contextlib
import gc
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from bag_files import bag_path, records, writing_bag
from drives import PERIOD, START, sweep, vehicle_at, write_drive
from mmvoxel.data.index import Index
from mmvoxel.diagnostics import ground_picture
from mmvoxel.errors import UserError
from mmvoxel.io.files import replacing, replacing_together
from mmvoxel.progress import map_jobs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# A command whose workers write files for minutes.
BUSY = """
import os, sys, time
from pathlib import Path
from mmvoxel.cli.endings import plain_errors
from mmvoxel.io.files import ScratchFolder, replacing
from mmvoxel.progress import map_jobs

def work(job):
    with replacing(f"workers/{os.getpid()}") as partial:
        partial.touch()
        time.sleep(0.01)

with plain_errors():
    unpacked = ScratchFolder(Path("out/data"))
    map_jobs(work, range(100_000), 2, "Working")
"""


def _everything_in(folder):
    gc.collect()
    return {x.relative_to(folder): x.is_file() and x.read_bytes() for x in folder.rglob("*")}


def _bag(folder, brightness=1):
    with writing_bag(folder) as bag:
        for at in range(4):
            points = sweep(at / 10, np.eye(4))[0] * [1, 1, 1, brightness]
            bag.cloud("/points", START + at * PERIOD, "lidar", records(points))
            bag.tf("/tf", START + at * PERIOD, "map", "lidar", vehicle_at(at / 10))
    (folder / "map.geojson").write_text(json.dumps({"lane": [[[-30, 2], [30, 2]]]}))
    return bag_path(folder, "ros1")


@pytest.mark.slow
@pytest.mark.parametrize(
    "number, send",
    [
        (signal.SIGTERM, os.kill),
        (signal.SIGINT, os.killpg),
        (signal.SIGHUP, os.killpg),
        (signal.SIGKILL, os.kill),
    ],
)
def test_a_signal_leaves_no_worker_and_no_unfinished_file(number, send, tmp_path):
    def prepare():  # a shell's background job ignores some
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    variables = {**os.environ, "PYTHONPATH": str(Path(ground_picture.__file__).parents[2])}
    options = dict(cwd=tmp_path, env=variables, stderr=subprocess.PIPE, start_new_session=True)
    busy = subprocess.Popen([sys.executable, "-c", BUSY], preexec_fn=prepare, **options)
    try:
        while len(list(tmp_path.glob("workers/[!.]*"))) < 2 and busy.poll() is None:
            time.sleep(0.01)
        send(busy.pid, number)
        said = busy.communicate(timeout=120)[1]  # which waits for the workers' ends of the pipe too
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(busy.pid, signal.SIGKILL)
    if number != signal.SIGKILL:
        assert (busy.returncode, said) == (128 + number, b"interrupted\n")
        assert not list(tmp_path.rglob(".*")) and not (tmp_path / "out").exists()


def _die(job):
    if job == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return bytes(1 << 20)


def test_a_worker_that_is_killed_is_named():
    with pytest.raises(UserError, match=r"a worker process was killed.* --workers"):
        map_jobs(_die, range(20), 2, "Working")


def test_a_signal_does_not_part_files_that_belong_together(tmp_path, monkeypatch):
    def replace_and_stop(path, target, replace=Path.replace):
        replace(path, target)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Path, "replace", replace_and_stop)
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), replacing_together():
            for name in ("train", "val"):
                with replacing(tmp_path / name) as partial:
                    partial.touch()
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["train", "val"]


def test_an_interrupted_stitch_leaves_the_folder_as_it_was(tmp_path, command, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    words = "stitch", write_drive(tmp_path / "drive", 2), "--out", tmp_path / "out/ground.vrt"
    monkeypatch.setattr(ground_picture, "TILE", 256)
    for flags in (["--resolution", 0.1], ["--resolution", 0.4]):
        before = _everything_in(tmp_path)
        with monkeypatch.context() as patch:
            patch.setattr(ground_picture, "_mosaic", interrupt)  # after every tile is written
            assert command(*words, *flags)[0] == 130
        assert _everything_in(tmp_path) == before
        assert command(*words, *flags)[0] == 0
    mosaic = (tmp_path / "out/ground.vrt").read_text()
    assert all(f"/{x.stem}.png" in mosaic for x in (tmp_path / "out/ground-tiles").iterdir())


def test_tiles_that_leave_memory_give_the_same_picture(tmp_path):
    random, pictures = np.random.default_rng(0), []
    frames = [random.uniform(1, 9, (99, 4)) + 300 * (at % 5) * np.eye(4)[0] for at in range(10)]
    for order in (frames, sorted(frames, key=lambda each: each[0, 0] // 300)):
        sums = ground_picture._Sums(tmp_path, 0.1)
        for ground in order:
            sums.add(ground)
        pictures.append([sums.open(x)[:, :100].sum() for x in sorted(sums.tiles)])
    assert pictures[0] == pictures[1] and min(pictures[0]) > 0


@pytest.mark.needs("rosbags")
@pytest.mark.parametrize("room", [1000, 100_000])
@pytest.mark.parametrize("name", ["stitch", "create-data"])
def test_a_disk_with_no_room_gives_one_line_and_keeps_what_was_there(name, room, tmp_path, command):
    """A limit on each file's size fails the same writes as a full disk does."""
    bag, out = _bag(tmp_path), tmp_path / "out"
    words = {
        "stitch": ("stitch", bag, "--out", out / "ground.vrt"),
        "create-data": ("create-data", "custom", bag, "--out", out, "--workers", 1),
    }[name]
    assert command(*words)[0] == 0
    before, limits = _everything_in(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        status, said = command(*words)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert _everything_in(tmp_path) == before
    assert status == (room == 1000) == ("error: cannot write" in said)


@pytest.mark.needs("rosbags")
def test_a_second_conversion_loses_neither_the_firsts_frames_nor_its_index(tmp_path, command):
    def convert(source):
        status, said = command("create-data", "custom", source, "--out", out, "--workers", 1)
        assert status == 0
        return said

    def brightest(name):
        index = Index(out / name)
        return np.load(index.root / index[0].frame.points)[:, 3].max()

    out, first, second = tmp_path / "out", _bag(tmp_path / "a"), _bag(tmp_path / "b", 2)
    convert(first)
    before, expected = _everything_in(out), brightest("train.jsonl")
    assert "earlier" not in convert(first) and _everything_in(out) == before
    assert "earlier_1.train.jsonl and earlier_1.val.jsonl" in convert(second)
    assert (brightest("earlier_1.train.jsonl"), brightest("train.jsonl")) == (
        expected,
        2 * expected,
    )
    assert "earlier" not in convert(second)
    assert "choose another --out" in command("create-data", "simulated", "--out", out)[1]
