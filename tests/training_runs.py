"""Short runs of the commands, on whichever runner this stack has."""

import gc
import importlib
import os
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch

from mmvoxel.other_packages import has_mmcv1
from mmvoxel.standins.repair import wrap
from support import FRESH, ROOT, assert_same, python

HOST = "mmcv1" if has_mmcv1() else "mmengine"
TINY = """
_base_ = [
    "mmvoxel::_base_/models/maptrv2_lidar_small.py",
    "mmvoxel::_base_/datasets/simulated.py",
    "mmvoxel::_base_/runners/{host}.py",
]
data_root = {data_root!r}
model = dict(
    lidar_encoder=dict(voxelize=dict(voxel_size=[0.5, 0.5, 0.5])),
    neck=dict(channels=(16, 16), convs=1),
    head=dict(width=16, hidden=16, layers=2, extra_instances=12, dropout=0.1),
)
data = dict(samples_per_gpu={batch}, train=dict(augment=dict(rotate=(-0.1, 0.1))))
"""
# Without TensorBoard, which takes seconds to import.
TWO_EPOCHS = {
    "mmcv1": """
runner = dict(max_epochs=2)
evaluation = dict(interval=1)
lr_config = dict(by_epoch=False, warmup_iters=3)
log_config = dict(interval=1, hooks=[dict(type="TextLoggerHook")])
""",
    "mmengine": """
train_cfg = dict(max_epochs=2, val_interval=1)
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, by_epoch=False, end=3),
    dict(type="CosineAnnealingLR", eta_min_ratio=1e-3, by_epoch=False),
]
default_hooks = dict(logger=dict(interval=1))
visualizer = dict(vis_backends=[dict(type="LocalVisBackend")])
""",
}
# Where each runner keeps a setting.
EPOCHS, OPTIMIZER, CHECKPOINTS = {
    "mmcv1": ("runner.max_epochs", "optimizer", "checkpoint_config"),
    "mmengine": ("train_cfg.max_epochs", "optim_wrapper.optimizer", "default_hooks.checkpoint"),
}[HOST]
KILLED = -signal.SIGKILL
FAULTS = "custom_imports.imports=[mmvoxel.registry,training_faults]"


def tiny_config(folder, data_root="data", batch=2):
    text = TINY.format(host=HOST, data_root=str(data_root), batch=batch)
    (folder / "tiny.py").write_text(text + TWO_EPOCHS[HOST])
    return folder / "tiny.py"


def _run_command(words, log, variables):
    gc.freeze()  # or the first collection would copy every page that the server's imports fill
    gc.set_threshold(100_000)
    from mmvoxel.cli.main import main

    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.environ.update(variables)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job has none
    torch.set_num_threads(1)
    time.sleep = lambda seconds: None  # mmcv's runner rests for two before each epoch
    # Laying out a config's text takes a quarter of a short run. `tool` keeps the real thing.
    yapf = importlib.import_module("yapf.yapflib.yapf_api")
    wrap(yapf, "FormatCode", lambda original, text, **options: (text, False))
    sys.argv = ["mmvoxel", *words]
    main()


class Command:
    """`mmvoxel WORDS`, in a process of its own."""

    def __init__(self, *words, env=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        variables = {name: str(value) for name, value in {**os.environ, **(env or {})}.items()}
        arguments = list(map(str, words)), self._log.name, variables
        self.process = FRESH.Process(target=_run_command, args=arguments)
        self.process.start()

    @property
    def said(self):
        return Path(self._log.name).read_text(errors="replace")

    def wait(self, status=0, seconds=300):
        self.process.join(seconds)
        self.process.kill()
        assert self.process.exitcode == status, self.said
        return self.said


def train(config, work_dir, *words, status=0, env=None):
    return Command("train", config, "--work-dir", work_dir, *words, env=env).wait(status)


def refusal(*words):
    """The one line that a command ends with."""
    said = Command(*words).wait(1)
    assert "Traceback" not in said and said.splitlines()[-1].startswith("error: "), said
    return said.splitlines()[-1]


def on_ranks(port, *words, status=0):
    """Runs a command as torchrun would on two ranks, and returns what each said."""
    group = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    ranks = [Command(*words, env={**group, "RANK": rank, "LOCAL_RANK": rank}) for rank in (0, 1)]
    return [each.wait(status) for each in ranks]


def tool(name, *words, **options):
    return python(ROOT / "tools" / name, *words, **options)


def weights(path):
    return torch.load(path)["state_dict"]


def assert_same_weights(first, second):
    assert_same(list(weights(first).values()), list(weights(second).values()))


def names_in(folder, pattern="*.pth"):
    return sorted(path.name for path in folder.glob(pattern) if path.name != "latest.pth")


def killed_at(step):
    return FAULTS, "model.type=Faulty", "model.fault=kill", f"model.steps=[{step}]"


def rates(said):
    return [float(each) for each in re.findall(r"lr: (\S+?),?\s+eta", said)]
