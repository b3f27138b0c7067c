import logging
import math
import re

import pytest
import torch
from torch import nn

from mmvoxel.train.bad_steps import MAX_BAD_STEPS, BadStepGuard, DivergedError
from mmvoxel.train.loss_history import LossHistory
from mmvoxel.train.training import check_before_saving
from training_runs import (
    CHECKPOINTS,
    EPOCHS,
    FAULTS,
    KILLED,
    OPTIMIZER,
    assert_same_weights,
    names_in,
    on_ranks,
    refusal,
    tiny_config,
    train,
    weights,
)

pytestmark = pytest.mark.slow


def faulty(fault, steps, rank=0):
    settings = f"model.type=Faulty model.fault={fault} model.steps={steps} model.rank={rank}"
    return "--no-validate", "--cfg-options", FAULTS, *settings.split()


def states(said):
    """Before each step: the sum of the state dict, and of the parameters alone."""
    return re.findall(r"step \d+: (\S+) (\S+)\n", said)


@pytest.mark.parametrize(
    "fault, cause",
    [("points", "loss_cls"), ("loss", "loss_pts"), ("gradient", r"the gradient of \S+")],
)
def test_a_bad_step_changes_no_weight_and_no_statistic(trained, tmp_path, fault, cause):
    said = train(trained.config, tmp_path, *faulty(fault, "[2]"))
    first, second, third, fourth = states(said)
    assert first != second == third != fourth
    assert re.findall(f"Step (.) is skipped: {cause} is not finite", said) == ["2"]
    assert all(each.isfinite().all() for each in weights(tmp_path / "epoch_2.pth").values())


@pytest.mark.parametrize("fault", ["points", "loss"])
def test_a_nan_on_one_rank_is_skipped_by_both(simulated_root, tmp_path, free_port, fault):
    config = tiny_config(tmp_path, simulated_root, batch=1)
    words = "train", config, "--work-dir", tmp_path, *faulty(fault, "[2]", rank=1)
    by_rank = list(map(states, on_ranks(free_port, *words)))
    for first, second, third, fourth in by_rank:
        assert first != second == third != fourth
    assert [each[1] for each in by_rank[0]] == [each[1] for each in by_rank[1]]


def test_both_ranks_stop_after_a_run_of_bad_steps(simulated_root, tmp_path, free_port):
    config = tiny_config(tmp_path, simulated_root, batch=1)
    options = *faulty("loss", str(list(range(3, 99))).replace(" ", ""), rank=1), f"{EPOCHS}=50"
    both = on_ranks(free_port, "train", config, "--work-dir", tmp_path, *options, status=1)
    for said, cause in zip(both, ("on another rank", "loss_pts is not finite")):
        assert len(states(said)) == 2 + MAX_BAD_STEPS <= 52 and cause in said.splitlines()[-1]


def test_a_huge_rate_ends_with_the_last_sound_checkpoint_however_often_it_is_resumed(trained, work):
    options = "--resume", "--cfg-options", f"{EPOCHS}=9", f"{CHECKPOINTS}.max_keep_ckpts=1"
    for _ in range(2):
        said = refusal(
            "train", trained.config, "--work-dir", work, *options, f"{OPTIMIZER}.lr=1e30"
        )
        assert re.search(r"diverged: .* grown past .* resumed from .*epoch_2.pth, which", said)
        assert_same_weights(work / "epoch_2.pth", trained.checkpoint)
    assert "Resuming from" in train(trained.config, work, *options, f"{EPOCHS}=3")


@pytest.mark.parametrize("epochs, skipped", [(50, MAX_BAD_STEPS), (4, 4)])
def test_weights_that_look_sound_but_take_no_step_do_not_replace_sound_ones(
    trained, tmp_path, epochs, skipped
):
    """Epoch 2 is saved before its weights fail, and rotates epoch 1 out."""
    options = f"{EPOCHS}={epochs}", f"{CHECKPOINTS}.max_keep_ckpts=1"
    failing = faulty("loss", str(list(range(5, 99))).replace(" ", ""))
    said = refusal("train", trained.config, "--work-dir", tmp_path, *failing, *options)
    assert re.search(rf"the last {skipped} steps .* sound checkpoint is .*epoch_1.* moved to", said)
    assert names_in(tmp_path) == ["epoch_1.pth"] and not names_in(tmp_path, ".*")
    assert "after epoch 1" in train(trained.config, tmp_path, "--resume")


def test_a_loss_that_explodes_but_stays_finite_is_divergence_too(trained, work):
    options = *faulty("growth", "[2,3,4,5,6]"), f"{EPOCHS}=5", f"{CHECKPOINTS}.max_keep_ckpts=1"
    said = refusal("train", trained.config, "--work-dir", work, "--resume", *options)
    assert "the loss has grown from" in said and names_in(work, "epoch*") == ["epoch_2.pth"]


def test_a_loss_that_explodes_and_comes_only_part_of_the_way_back_is_divergence(trained, work):
    options = f"{EPOCHS}=12", f"{CHECKPOINTS}.max_keep_ckpts=1", f"{OPTIMIZER}.lr=100"
    words = "--work-dir", work, "--resume", "--no-validate", "--cfg-options", *options
    said = refusal("train", trained.config, *words)
    assert "the loss has grown from" in said and names_in(work, "epoch*") == ["epoch_2.pth"]
    assert_same_weights(work / "epoch_2.pth", trained.checkpoint)


@pytest.mark.parametrize("is_resumed", [True, False])
def test_a_run_that_is_killed_as_it_diverges_keeps_its_sound_checkpoint(trained, work, is_resumed):
    """Its later checkpoints have rotated that one out, and take finite steps."""
    rotating = f"{CHECKPOINTS}.max_keep_ckpts=1", f"{EPOCHS}=6"
    growing = faulty("growth", str(list(range(2, 99))).replace(" ", ""))
    dying = {"KILL_SAVING": "epoch_5"}
    train(trained.config, work, "--resume", *growing, *rotating, status=KILLED, env=dying)
    assert "epoch_2.pth" not in names_in(work) and "epoch_4.pth" in names_in(work)
    if is_resumed:
        words = "--work-dir", work, "--resume", *faulty("growth", "[1,2,3,4]"), *rotating
        assert "sound checkpoint is" in refusal("train", trained.config, *words)
    else:
        train(trained.config, work, "--no-validate", "--cfg-options", f"{EPOCHS}=1")
    kept = work if is_resumed else work / "earlier_run_2"  # the first has the earlier config
    assert_same_weights(kept / "epoch_2.pth", trained.checkpoint)


def test_bad_steps_just_after_resuming_leave_the_checkpoint_that_was_resumed(trained, work):
    words = "--work-dir", work, "--resume", *faulty("loss", "[1,2]"), f"{EPOCHS}=3"
    assert "It resumed from" in refusal("train", trained.config, *words)
    assert names_in(work) == names_in(trained.work)


def test_a_bug_keeps_its_traceback(trained, tmp_path):
    said = train(trained.config, tmp_path, *faulty("bug", "[1]"), status=1)
    assert "Traceback" in said and "training_faults.py" in said


def test_weights_that_are_not_finite_are_not_saved():
    model = nn.BatchNorm1d(2)
    check_before_saving(model)
    model.running_var[0] = math.inf
    with pytest.raises(DivergedError, match="running_var is not finite"):
        check_before_saving(model)


def test_a_loss_scaler_may_skip_steps_while_it_settles_but_not_for_ever(caplog):
    model = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    guard = BadStepGuard(model, optimizer, logging.getLogger("guard"), LossHistory())
    for _ in range(2):
        for step in range(16):  # on which the scaler does not call the optimizer
            guard.end_step(step)
        guard.end_run()
        model(torch.ones(1)).backward()
        optimizer.step()
        guard.end_step(17)
    assert not caplog.records
    with pytest.raises(DivergedError, match="float16 gradients overflowed"):
        for step in range(MAX_BAD_STEPS):
            guard.end_step(step)
