"""tests/old_project trains, validates, saves and resumes, with mmcv 1.x on today's torch."""

import re
import socket

import pytest
import torch

from mmvoxel.standins.runner_checkpoints import read_for_runner
from stacks import REPAIRED
from support import ROOT, python

pytestmark = [
    pytest.mark.needs("mmcv1", "mmdet"),
    pytest.mark.only_on("torch", *REPAIRED),  # the GPU check selects as the first does
    pytest.mark.slow,
]
PROJECT = ROOT / "tests/old_project"
MMVOXEL, ON_A_FAKE_GPU = ["-m", "mmvoxel"], [ROOT / "tests/fake_machine.py"]
FP16 = "fp16.loss_scale=512."


def train(mmvoxel, flags, work, *options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = dict(RANK=0, LOCAL_RANK=0, WORLD_SIZE=1, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    flags = flags.format(port=port).split()
    script = "tools/train.py", "config.py", "--cfg-options", f"work_dir={work}", *options
    words = *mmvoxel, "run", "--replace=mmcv", "--replace=flash_attn", *flags, *script
    said = python(*words, cwd=PROJECT, env=env, paths=[PROJECT, ROOT, ROOT / "scripts"])
    score = float(re.search(r"samples: 2\S*, score: ([\d.]+)", said)[1])
    return said, score, read_for_runner(work / "epoch_2.pth")["state_dict"]


@pytest.fixture(scope="module")
def on_two_cpus(tmp_path_factory):
    work = tmp_path_factory.mktemp("two")
    launcher = "--cpu -m torch.distributed.launch --nproc_per_node=2 --master_port={port}"
    return work, *train(MMVOXEL, launcher, work, FP16)


def test_two_processes_train_an_fp16_config_on_the_cpu(on_two_cpus):
    work, said, _, weights = on_two_cpus
    assert "runs this fp16 config in float32" in said and "torch.float32 on cpu" in said
    first = read_for_runner(work / "epoch_1.pth")["state_dict"]
    assert not any(torch.equal(first[k], weights[k]) for k in weights if k.startswith("backbone"))


def test_one_process_with_a_spawned_worker_resumes_to_the_same_end(on_two_cpus, tmp_path):
    work, _, score, weights = on_two_cpus
    options = f"resume_from={work}/epoch_1.pth", "data.samples_per_gpu=2", "data.workers_per_gpu=1"
    said, *resumed = train(MMVOXEL, "--cpu", tmp_path, *options)
    assert "Epoch [1]" not in said
    torch.testing.assert_close(resumed, [score, weights], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "mmvoxel", [ON_A_FAKE_GPU, pytest.param(MMVOXEL, marks=pytest.mark.gpu)], ids=["fake", "cuda"]
)
def test_a_gpu_trains_to_the_same_end(on_two_cpus, mmvoxel, dtype, tmp_path):
    options = [FP16] if dtype == "float16" else []
    said, *on_gpu = train(mmvoxel, "", tmp_path, "data.samples_per_gpu=2", *options)
    assert f"torch.{dtype} on cuda" in said and "sampled by the kernel" in said
    # A real GPU multiplies in TF32.
    close = 1e-4 if (mmvoxel, dtype) == (ON_A_FAKE_GPU, "float32") else 5e-3
    torch.testing.assert_close(on_gpu, list(on_two_cpus[2:]), rtol=close, atol=close)
