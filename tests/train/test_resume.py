import os
import random
import re
import shutil
import signal
import time
import zipfile
from types import SimpleNamespace

import pytest
import torch

from mmvoxel import distributed
from mmvoxel.train.checkpoints import as_checkpoint
from mmvoxel.train.training import Training
from training_runs import (
    CHECKPOINTS,
    EPOCHS,
    FAULTS,
    HOST,
    KILLED,
    OPTIMIZER,
    Command,
    assert_same_weights,
    names_in,
    on_ranks,
    rates,
    refusal,
    tiny_config,
    train,
)

pytestmark = pytest.mark.slow
# Long enough for a kill to land in the middle, and with no spare checkpoint.
LONGER = ("--cfg-options", f"{EPOCHS}=4", "data.train.repeat=2", f"{CHECKPOINTS}.max_keep_ckpts=1")


@pytest.fixture(scope="module")
def unbroken(trained, tmp_path_factory):
    work = tmp_path_factory.mktemp("unbroken")
    return SimpleNamespace(work=work, said=train(trained.config, work, *LONGER))


def assert_as_unbroken(work, unbroken):
    assert names_in(work) == names_in(unbroken.work) and not names_in(work, ".*")
    for name in names_in(work):
        assert_same_weights(work / name, unbroken.work / name)


@pytest.mark.parametrize("seed", range(3))
def test_a_run_killed_at_a_random_moment_resumes_to_the_same_bits(
    trained, unbroken, tmp_path, seed
):
    draw = random.Random(seed)
    step, delay = draw.randint(2, 12), draw.uniform(0, 0.1)
    run = Command("train", trained.config, "--work-dir", tmp_path, *LONGER)
    while len(rates(run.said)) < step and run.process.is_alive():
        time.sleep(0.005)
    time.sleep(delay)
    run.process.kill()
    run.wait(KILLED)
    train(trained.config, tmp_path, "--resume", *LONGER)
    assert_as_unbroken(tmp_path, unbroken)


@pytest.mark.parametrize("file", ["epoch_3.pth", "best_mAP"])
def test_a_run_killed_while_saving_resumes_to_the_same_bits(trained, unbroken, tmp_path, file):
    train(trained.config, tmp_path, *LONGER, FAULTS, env={"KILL_SAVING": file}, status=KILLED)
    assert names_in(tmp_path, f".{file}*.partial")
    assert "Resuming from" in train(trained.config, tmp_path, "--resume", *LONGER)
    assert_as_unbroken(tmp_path, unbroken)


def test_two_ranks_resume_to_the_same_bits(simulated_root, tmp_path, free_port):
    config = tiny_config(tmp_path, simulated_root, batch=1)
    on_ranks(free_port, "train", config, "--work-dir", tmp_path / "a")
    first = tmp_path / "a/epoch_1.pth"
    on_ranks(free_port, "train", config, "--work-dir", tmp_path / "b", "--resume", first)
    assert_same_weights(tmp_path / "a/epoch_2.pth", tmp_path / "b/epoch_2.pth")
    assert names_in(tmp_path / "a", "best*")  # which the second run must not take for its own


def test_a_rank_on_another_node_need_not_see_the_best_checkpoint(monkeypatch):
    monkeypatch.setattr(distributed, "rank", lambda: 1)
    monkeypatch.setattr(distributed, "gather", lambda items: [({"best_score": 0.5}, 2)])
    without_a_folder = SimpleNamespace(resumed=None)
    assert Training.claim_work_dir(without_a_folder, None) == ({"best_score": 0.5}, 2)


@pytest.mark.needs("mmengine")
def test_a_hook_may_replace_a_checkpoints_weights():
    from mmvoxel.train.runners.mmengine.runner import after_hooks

    def call_hook(name, checkpoint):
        checkpoint["state_dict"] = {"module.new": torch.ones(1)}

    stored = as_checkpoint("stored", {"state_dict": {"old": torch.ones(1)}})
    assert list(after_hooks(SimpleNamespace(call_hook=call_hook), stored).weights) == ["new"]


def test_a_file_cut_short_and_a_second_best_are_cleared(trained, work):
    (best,) = work.glob("best*")
    shutil.copy(best, work / "best_mAP_epoch_0.pth")
    (work / "epoch_2.pth").write_bytes(trained.checkpoint.read_bytes()[:9999])
    train(trained.config, work, "--resume")
    assert names_in(work) == names_in(trained.work)
    assert_same_weights(work / "epoch_2.pth", trained.checkpoint)


def test_a_damaged_checkpoint_is_refused_and_resuming_takes_the_one_before(trained, work):
    content = bytearray(trained.checkpoint.read_bytes())
    largest = max(
        zipfile.ZipFile(trained.checkpoint).infolist(),
        key=lambda x: x.file_size * ("/data/" in x.filename),
    )
    start = largest.header_offset + 512
    content[start : start + 4096] = bytes(4096)
    (work / "epoch_2.pth").write_bytes(content)
    assert "epoch_2.pth is damaged" in refusal("test", trained.config, work / "epoch_2.pth")
    said = train(trained.config, work, "--resume")
    assert "epoch_2.pth is damaged" in said and "after epoch 1" in said
    assert_same_weights(work / "epoch_2.pth", trained.checkpoint)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_run_with_one_line(trained, tmp_path, number):
    run = Command("train", trained.config, "--work-dir", tmp_path, "--cfg-options", f"{EPOCHS}=99")
    while not rates(run.said) and run.process.is_alive():
        time.sleep(0.005)
    os.kill(run.process.pid, number)
    said = run.wait(128 + number)
    assert not [*tmp_path.glob(".lock"), *tmp_path.glob(".*.partial")]
    assert said.endswith("interrupted\n") and "Traceback" not in said


@pytest.mark.parametrize(
    "changed", [f"{EPOCHS}=4", f"{OPTIMIZER}.lr=0.01", "data.samples_per_gpu=1"]
)
def test_the_schedule_follows_the_config(trained, work, tmp_path, changed):
    options = "--no-validate", "--cfg-options", f"{EPOCHS}=3", changed
    resumed = rates(train(trained.config, work, "--resume", *options))
    whole = rates(train(trained.config, tmp_path / "whole", *options))
    assert len(set(resumed)) >= 2 and resumed == whole[-len(resumed) :]


def test_a_best_checkpoint_resumes_only_if_it_has_the_optimizer(trained, tmp_path):
    (best,) = trained.work.glob("best*")
    words = "train", trained.config, "--work-dir", tmp_path, "--resume", best
    if HOST == "mmengine":
        assert re.search("no optimizer state.*--load-from", refusal(*words))
    else:
        Command(*words).wait()
        assert_same_weights(tmp_path / "epoch_2.pth", trained.checkpoint)


@pytest.mark.parametrize(
    "option, message",
    [
        ("model.head.width=32", "head.width was 16 and is now 32"),
        ("map_classes=[boundary,divider,ped_crossing]", "map_classes was"),
        (f"{OPTIMIZER}.type=SGD", "its optimizer was AdamW and is now SGD"),
    ],
)
def test_what_differs_is_named_and_the_folder_is_left_alone(trained, work, option, message):
    words = "--work-dir", work, "--resume", work / "epoch_1.pth", "--cfg-options", option
    assert message in refusal("train", trained.config, *words)
    assert names_in(work) == names_in(trained.work)
    assert (work / "tiny.py").read_text() == (trained.work / "tiny.py").read_text()


@pytest.mark.parametrize(
    "content, message",
    [({"weight": torch.ones(1)}, "which epoch"), ([1, 2], "holds no state_dict")],
)
def test_a_foreign_file_is_named(trained, tmp_path, content, message):
    torch.save(content, tmp_path / "foreign.pth")
    words = "--work-dir", tmp_path, "--resume", tmp_path / "foreign.pth"
    assert message in refusal("train", trained.config, *words)


@pytest.mark.needs("mmengine")
def test_a_schedule_that_reacts_to_scores_resumes_unchanged_or_not_at_all(trained, tmp_path):
    plateau = "dict(type='ReduceOnPlateauLR', monitor='mAP', rule='greater', patience=0)"
    config = tmp_path / "plateau.py"
    config.write_text(f"_base_ = [{str(trained.config)!r}]\nparam_scheduler = [{plateau}]")
    options = "--cfg-options", f"{EPOCHS}=4", f"{CHECKPOINTS}.max_keep_ckpts=9"
    assert len(set(rates(train(config, tmp_path / "a", *options)))) > 1
    resume = "--resume", tmp_path / "a/epoch_3.pth", *options
    train(config, tmp_path / "b", *resume)
    assert_same_weights(tmp_path / "a/epoch_4.pth", tmp_path / "b/epoch_4.pth")
    words = "train", config, "--work-dir", tmp_path / "c", *resume, f"{OPTIMIZER}.lr=1"
    assert "with another optim_wrapper" in refusal(*words)


def test_a_run_with_averaged_weights_resumes_to_the_same_bits(trained, tmp_path):
    config = tmp_path / "ema.py"
    config.write_text(f"_base_ = [{str(trained.config)!r}]\ncustom_hooks = [dict(type='EMAHook')]")
    train(config, tmp_path / "a")
    train(config, tmp_path / "b", "--resume", tmp_path / "a/epoch_1.pth")
    assert_same_weights(tmp_path / "a/epoch_2.pth", tmp_path / "b/epoch_2.pth")
    assert "mAP: " in Command("test", config, tmp_path / "b/epoch_2.pth").wait()


@pytest.mark.needs("mmcv1")
def test_a_run_by_iterations_repeats_no_step(trained, tmp_path):
    config = tmp_path / "by_steps.py"
    config.write_text(
        f"_base_ = [{str(trained.config)!r}]\n"
        "runner = dict(_delete_=True, type='IterBasedRunner', max_iters=4)\n"
        "checkpoint_config = dict(by_epoch=False, interval=2)"
    )
    train(config, tmp_path / "a", "--no-validate")
    train(config, tmp_path / "b", "--no-validate", "--resume", tmp_path / "a/iter_2.pth")
    moments = torch.load(tmp_path / "b/iter_4.pth")["optimizer"]["state"].values()
    assert {int(each["step"]) for each in moments} == {4}
