import time

import pytest

from mmvoxel.train.config import read_config
from training_runs import (
    CHECKPOINTS,
    EPOCHS,
    KILLED,
    Command,
    assert_same_weights,
    killed_at,
    names_in,
    rates,
    refusal,
    tiny_config,
    train,
)

pytestmark = pytest.mark.slow


def test_a_second_run_in_a_used_folder_never_resumes_the_first(trained, work, tmp_path):
    (work / "pretrained.pth").write_text("the user's")
    train(trained.config, work, "--seed", 1, "--cfg-options", *killed_at(2), status=KILLED)
    assert "no checkpoint to resume" in train(trained.config, work, "--seed", 1, "--resume")
    train(trained.config, tmp_path / "alone", "--seed", 1)
    assert_same_weights(work / "epoch_2.pth", tmp_path / "alone/epoch_2.pth")
    for name in (*names_in(trained.work), "tiny.py"):
        assert (work / "earlier_run_1" / name).read_bytes() == (trained.work / name).read_bytes()
    assert (work / "pretrained.pth").exists()


def test_going_back_to_an_earlier_epoch_sets_the_later_ones_aside(trained, work):
    words = "--resume", work / "epoch_1.pth", "--cfg-options", *killed_at(1)
    train(trained.config, work, *words, status=KILLED)
    assert names_in(work, "epoch*") == ["epoch_1.pth"]
    assert_same_weights(work / "earlier_run_1/epoch_2.pth", trained.checkpoint)


def test_a_folder_in_use_is_refused(trained, tmp_path):
    running = Command(
        "train", trained.config, "--work-dir", tmp_path, "--cfg-options", f"{EPOCHS}=9999"
    )
    try:
        while not rates(running.said) and running.process.is_alive():
            time.sleep(0.01)
        assert "another run is training" in refusal("train", trained.config, "--work-dir", tmp_path)
    finally:
        running.process.kill()


def test_a_config_in_the_work_folder_is_not_overwritten(simulated_root, tmp_path):
    config = tiny_config(tmp_path, simulated_root)
    text = config.read_text()
    train(config, tmp_path, "--no-validate")
    assert config.read_text() == text


def test_a_moved_runs_saved_config_resumes_in_its_own_folder(trained, work):
    before = names_in(trained.work)
    train(trained.config, work, "--cfg-options", f"resume_from={work}/epoch_1.pth")
    words = "train", work / "tiny.py", "--resume", "--cfg-options", f"{EPOCHS}=3"
    assert "after epoch 2" in Command(*words).wait()
    assert (work / "epoch_3.pth").exists() and names_in(trained.work) == before
    saved = read_config(work / "tiny.py")
    assert saved[EPOCHS.split(".")[0]].max_epochs == 3 and not saved.get("resume_from")


def test_an_edit_to_the_saved_config_is_kept_aside(trained, work):
    with open(work / "tiny.py", "a") as file:
        file.write("mine = 1\n")
    train(trained.config, work, "--resume")
    assert read_config(work / "earlier_run_1/tiny.py").mine == 1
    assert names_in(work) == names_in(trained.work)


def test_the_saved_config_follows_first_weights_that_were_set_aside(trained, work):
    train(trained.config, work, "--no-validate", "--load-from", work / "epoch_2.pth")
    assert_same_weights(read_config(work / "tiny.py").load_from, trained.checkpoint)


def test_runs_that_share_an_out_dir_lose_no_checkpoint(trained, tmp_path):
    options = "--cfg-options", f"{CHECKPOINTS}.out_dir={tmp_path}/out"
    train(trained.config, tmp_path / "a/run", *options)
    first = sorted(each.read_bytes() for each in tmp_path.rglob("*epoch*.pth"))
    words = "train", trained.config, "--work-dir", tmp_path / "b/run", *options
    assert f"checkpoints of the run in {tmp_path}/a/run" in refusal(*words)
    train(trained.config, tmp_path / "a/run", "--seed", 1, *options)
    kept = sorted(each.read_bytes() for each in tmp_path.rglob("earlier_run_1/*epoch*.pth"))
    assert len(first) == 3 and kept == first
