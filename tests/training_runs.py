"""Short runs of the scripts in tools/, on whichever runner this stack has."""

import torch

from mmvoxel.hosts import has_mmcv1
from support import ROOT, python

HOST = "mmcv1" if has_mmcv1() else "mmengine"
TINY = """
_base_ = [{model!r}, {dataset!r}, {runner!r}]
model = dict(
    lidar_encoder=dict(voxelize=dict(voxel_size=[0.5, 0.5, 0.5])),
    neck=dict(channels=(16, 16), convs=1),
    head=dict(width=16, hidden=16, layers=2, extra_instances=12, dropout=0.1),
)
data = dict(samples_per_gpu={batch}, train=dict(augment=dict(rotate=(-0.1, 0.1))))
"""
TWO_EPOCHS = {
    "mmcv1": "runner = dict(max_epochs=2)\nevaluation = dict(interval=1)\n"
    "log_config = dict(interval=1)",
    "mmengine": "train_cfg = dict(max_epochs=2, val_interval=1)\n"
    "default_hooks = dict(logger=dict(interval=1))",
}


def tiny_config(folder, batch=2):
    base = ROOT / "configs/_base_"
    text = TINY.format(
        model=f"{base}/models/maptrv2_lidar_small.py",
        dataset=f"{base}/datasets/simulated.py",
        runner=f"{base}/runners/{HOST}.py",
        batch=batch,
    )
    (folder / "tiny.py").write_text(text + TWO_EPOCHS[HOST])
    return folder / "tiny.py"


def tool(name, *words, **options):
    return python(ROOT / "tools" / name, *words, **options)


def weights(path):
    return torch.load(path)["state_dict"]
