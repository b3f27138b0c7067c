"""Where the full-size configs follow MapTR's recipe in a detail that no score would show."""

import math

import numpy as np
import pytest
import torch

from map_models import scene, tiny_model
from mmvoxel.data.polylines import Polylines
from mmvoxel.maps.targets import draw_mask
from mmvoxel.train.config import read_config
from support import ROOT
from training_runs import EPOCHS, FAULTS, HOST, rates, tiny_config, train

FULL_SIZE = sorted(
    x.name for x in ROOT.glob("configs/mmcv1/maptrv2_*.py") if "overfit" not in x.name
)
SCHEDULE = {"mmcv1": "lr_config", "mmengine": "param_scheduler"}[HOST]


def test_the_bev_mask_is_five_cells_wide():
    line = Polylines([np.array([[-9.0, 0.1], [9, 0.1]])], np.array([0]))
    mask = draw_mask(line, [-15, -30, 0, 15, 30, 1], (200, 100), 1, 3)[0]
    assert mask[:, 50].nonzero().flatten().tolist() == [98, 99, 100, 101, 102]


@pytest.mark.parametrize("name", FULL_SIZE)
def test_a_full_size_config_has_tf32_and_the_schedule_but_no_mixed_precision(name):
    config, warm_up = read_config(f"mmvoxel::{HOST}/{name}"), 200 if "av2" in name else 500
    assert config.allow_tf32 and not config.model.get("mixed_precision")
    if HOST == "mmcv1":
        assert "by_epoch" not in config.lr_config and config.lr_config.warmup_iters == warm_up
    else:
        linear, cosine = config.param_scheduler
        assert cosine.by_epoch and linear.end == warm_up + 1


@pytest.mark.slow
def test_the_cosine_steps_by_epoch_and_tf32_is_on_while_it_trains(simulated_root, tmp_path):
    config = tiny_config(tmp_path, simulated_root, batch=1)
    schedule = read_config(f"mmvoxel::_base_/runners/{HOST}.py")[SCHEDULE]
    config.write_text(
        config.read_text() + f"{SCHEDULE} = {schedule}".replace("500", "2").replace("501", "3")
    )
    options = "--no-validate", "--cfg-options", f"{EPOCHS}=3", FAULTS, "model.type=Faulty"
    said = train(config, tmp_path, *options)
    by_epoch = [6e-7 + (6e-4 - 6e-7) * (1 + math.cos(math.pi * x / 3)) / 2 for x in range(3)]
    expected = [by_epoch[step // 4] * min(1, (1 + step) / 3) for step in range(12)]
    assert rates(said) == pytest.approx(expected, rel=1e-3)
    assert "TF32: True" in said and "TF32: False" not in said
    assert "TF32: False" in train(config, tmp_path, *options, "allow_tf32=False", f"{EPOCHS}=1")


@pytest.mark.skipif(not hasattr(torch, "autocast"), reason="needs torch 1.10")
@pytest.mark.parametrize("by_the_runner", [False, True])
def test_mixed_precision_leaves_the_decoder_in_float32(by_the_runner, monkeypatch):
    monkeypatch.setattr("mmvoxel.maps.model.cpu_has_bfloat16", lambda: True)
    model, seen = tiny_model(mixed_precision=True), {}
    for name, part in {"neck": model.neck, "decoder": model.head.layers[0].feed_forward}.items():
        part.register_forward_hook(lambda _, x, y, name=name: seen.update({name: y.dtype}))
    for call in (model, model.predict_samples):
        with torch.autocast("cpu", enabled=by_the_runner):
            call([scene(0)])
        assert seen == {"neck": torch.bfloat16, "decoder": torch.float32}


@pytest.mark.skipif(not hasattr(torch, "autocast"), reason="needs torch 1.10")
def test_a_cpu_without_bfloat16_does_not_emulate_it(monkeypatch):
    monkeypatch.setattr("mmvoxel.maps.model.cpu_has_bfloat16", lambda: False)
    model, seen = tiny_model(mixed_precision=True), []
    model.neck.register_forward_hook(lambda _, x, y: seen.append(y.dtype))
    with pytest.warns(UserWarning, match="no bfloat16"):
        model([scene(0)])
    assert seen == [torch.float32]


@pytest.mark.slow
def test_a_run_by_iterations_keeps_the_cosine_that_it_inherits(trained, tmp_path):
    loop = {
        "mmcv1": "runner = dict(_delete_=True, type='IterBasedRunner', max_iters=4)",
        "mmengine": "train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=4)",
    }[HOST]
    schedule = read_config(f"mmvoxel::_base_/runners/{HOST}.py")[SCHEDULE]
    schedule = {**schedule, "_delete_": True} if HOST == "mmcv1" else schedule
    config = tmp_path / "by_steps.py"
    config.write_text(f"_base_ = [{str(trained.config)!r}]\n{loop}\n{SCHEDULE} = {schedule}")
    first, *_, last = rates(train(config, tmp_path, "--no-validate"))
    assert last < first / 5
