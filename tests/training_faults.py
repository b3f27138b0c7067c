"""For `custom_imports`: a model that goes wrong on request, and a kill in the middle of a save."""

import importlib
import math
import os
import signal
from pathlib import Path

import torch

from mmvoxel import distributed
from training_runs import HOST

MODELS = importlib.import_module("mmcv.cnn" if HOST == "mmcv1" else "mmengine.registry").MODELS


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


@MODELS.register_module()
class Faulty(MODELS.get("mmvoxel.MapTRv2Lidar")):
    """Has a `fault` at these `steps`, counted from 1, on this `rank`."""

    def __init__(self, fault=None, steps=(), rank=0, **options):
        super().__init__(**options)
        self.fault, self.steps, self.rank, self.step = fault, steps, rank, 0

    def forward(self, samples):
        self.step += 1
        state = torch.cat([each.double().flatten() for each in self.state_dict().values()])
        parameters = torch.cat([each.detach().double().flatten() for each in self.parameters()])
        print(f"step {self.step}: {state.sum().item()!r} {parameters.sum().item()!r}", flush=True)
        print("TF32:", torch.backends.cuda.matmul.allow_tf32, flush=True)
        fault = self.fault if self.step in self.steps and distributed.rank() == self.rank else None
        if fault == "kill":
            _die()
        if fault == "bug":
            raise ValueError("a bug")
        if fault == "points":
            samples[0]["points"][:, 3] = 3e38  # finite, or the branch would leave them out
        losses = super().forward(samples)
        if fault == "loss":
            losses["loss_pts"] = losses["loss_pts"] + math.nan
        if fault == "growth":
            losses["loss_pts"] = losses["loss_pts"] + 1e7
        if fault == "gradient":
            losses["loss_pts"].register_hook(lambda gradient: gradient * math.inf)
        return losses


def _fsync_or_die(descriptor, fsync=os.fsync):
    """Dies with half of the file that KILL_SAVING names written."""
    path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
    if path.name.startswith(f".{os.environ.get('KILL_SAVING')}"):
        os.truncate(path, path.stat().st_size // 2)
        _die()
    fsync(descriptor)


os.fsync = _fsync_or_die
