"""Each Python process under `mmvoxel run` gets the stand-ins, however it is started."""

import os
import signal
import subprocess
import sys

import pytest
import torch

from forks import make_fork
from mmvoxel.standins.repairs.torchscript import restore_script
from project_files import write
from support import ROOT, python

pytestmark = pytest.mark.slow
RUN = "-m", "mmvoxel", "run"
TRAIN = """
import argparse, builtins, os, sys, torch
from mmdet3d.ops.voxel import Voxelization
if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--local_rank", type=int)
    parser.add_argument("config")
    args = parser.parse_args()
    os.environ["PYTHONPATH"] = ""
    sys.path.append({installed!r})
    options = dict(num_workers=1, batch_size=None, multiprocessing_context="spawn")
    points = [torch.tensor([[0.5, 1.5, 2.5]]).cuda()]
    (found,) = torch.utils.data.DataLoader(points, collate_fn=Voxelization(), **options)
    print("found", found, args.local_rank, args.config, builtins.customized)
"""
# It starts PYTHONPATH afresh, and is not marked as executable.
DIST_TRAIN = """#!/usr/bin/env bash
PYTHONPATH=site python3 -m torch.distributed.launch --master_port=$2 $(dirname "$0")/train.py "$1"
exit 7
"""


def start(folder, *words):
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "plugin")}
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return subprocess.Popen([sys.executable, *RUN, *words], cwd=folder, env=variables, **pipes)


def test_a_shell_script_its_launcher_its_rank_and_their_worker(tmp_path, free_port):
    files = {
        "tools/train.py": TRAIN.format(installed=str(ROOT / "plugin")),
        "tools/dist_train.sh": DIST_TRAIN,
        "site/sitecustomize.py": "import builtins; builtins.customized = 'as before'",
        "mmdetection3d/setup.py": "",
    }
    make_fork(write(tmp_path, files) / "mmdetection3d", "xyz", built=False)
    process = start(tmp_path, "--cpu", "tools/dist_train.sh", "a b;$x", str(free_port))
    said = process.communicate()[0]
    assert "found [[0, 1, 2]] 0 a b;$x as before" in said and process.returncode == 7, said
    assert said.count("mmvoxel chose the target bevfusion") == said.count("mmvoxel replaced") == 1


@pytest.mark.any_stack
def test_a_program_on_the_path(tmp_path, free_port):
    write(
        tmp_path,
        {"a.py": "import torch_scatter; print('sum', callable(torch_scatter.scatter_sum))"},
    )
    said = python(*RUN, "torchrun", f"--master_port={free_port}", "a.py", cwd=tmp_path)
    assert "chose the target torch_scatter, as it imports" in said and "sum True" in said


@pytest.mark.any_stack
def test_a_signal_reaches_the_program_and_a_closed_pipe_ends_one(tmp_path):
    write(tmp_path, {"wait.sh": "yes | head -0; echo ready ${PIPESTATUS[0]}; exec sleep 600"})
    process = start(tmp_path, "--replace", "torch_scatter", "wait.sh")
    try:
        ready = next(line for line in process.stdout if "ready" in line)
    finally:
        process.terminate()
    process.communicate()
    assert ready == f"ready {128 + signal.SIGPIPE}\n" and process.returncode == -signal.SIGTERM


@pytest.mark.any_stack
def test_a_process_whose_stand_ins_cannot_start_does_not_carry_on(tmp_path):
    make_fork(tmp_path, "xyz", built=False)
    write(tmp_path, {"go.sh": "mv mmdet3d/ops gone; python -c 'print(6 * 7)'"})
    said = python(*RUN, "--replace", "maptr", "go.sh", cwd=tmp_path, succeeds=False)
    assert "'maptr' is not here" in said and "42" not in said.split()


@pytest.mark.any_stack
@pytest.mark.parametrize(
    "script, refusal", [("a.py", "found nothing to replace"), ("b.sh", "there is no script b.sh")]
)
def test_a_refusal_is_one_line(tmp_path, script, refusal):
    write(tmp_path, {"a.py": "print('ran')"})
    (line,) = python(*RUN, script, cwd=tmp_path, succeeds=False).splitlines()
    assert line.startswith(f"error: {refusal}")


@pytest.mark.any_stack
def test_scripted_code_runs_as_python_on_a_torch_that_cannot_script(monkeypatch):
    monkeypatch.delattr(torch.jit, "script")
    restore_script.function(torch.jit)
    assert torch.jit.script(lambda x: x + 1)(torch.ones(1)).item() == 2


@pytest.mark.any_stack
@pytest.mark.needs("yapf")
def test_a_rank_that_finds_yapfs_cache_half_written(tmp_path):
    script = """
python -E -c 'import yapf'
truncate --size 0 cache/YAPF/*/*.pickle
python -E -c 'import yapf' 2>&1 | tail -1
python -c 'import yapf; print("imported")'
"""
    write(tmp_path, {"go.sh": script})
    options = dict(cwd=tmp_path, env={"XDG_CACHE_HOME": tmp_path / "cache"})
    said = python(*RUN, "--replace", "torch_scatter", "go.sh", **options)
    assert said.endswith("EOFError: Ran out of input\nimported\n")
