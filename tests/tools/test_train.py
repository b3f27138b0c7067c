import json
import os
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from mmvoxel.predict import MapPredictor
from support import DATA, ROOT, python, run
from training_runs import (
    EPOCHS,
    HOST,
    OPTIMIZER,
    Command,
    assert_same_weights,
    refusal,
    tiny_config,
    tool,
    train,
    weights,
)

pytestmark = pytest.mark.slow


def last_table(said):
    table = re.findall(r"class  .*?mAP: [\d.]+\n", said, re.DOTALL)[-1]
    assert float(table.split()[-1]) > 0.01
    return table


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, simulated_root):
    """A run that has learnt enough of its three scenes to score above zero."""
    folder = tmp_path_factory.mktemp("fitted")
    options = "ann_file=val.jsonl", "augment=None", "repeat=30"
    options = *(f"data.train.{each}" for each in options), f"{OPTIMIZER}.lr=5e-3"
    config = tiny_config(folder, simulated_root, batch=1)
    head = 'model["head"].update(variant="maptr", width=32, extra_instances=0, dropout=0)\n'
    config.write_text(config.read_text() + head)
    said = train(config, folder / "work", "--cfg-options", *options)
    return SimpleNamespace(model=(config, folder / "work/epoch_2.pth"), said=said)


@pytest.mark.needs("tensorboard")
def test_a_shipped_runner_shows_progress_and_leaves_checkpoints_and_curves(trained, tmp_path):
    text = trained.config.read_text()
    (tmp_path / "mine.py").write_text(text[: text.index("\ndata = ")])
    logging = "log_config" if HOST == "mmcv1" else "default_hooks.logger"
    options = "--cfg-options", f"{EPOCHS}=1", f"{logging}.interval=1"
    said = train(tmp_path / "mine.py", tmp_path / "work", *options)
    assert "eta:" in said and "\nmAP: 0." in said
    for pattern in ("epoch_1.pth", "best_mAP_epoch_1.pth", "mine.py", "**/events.out.tfevents.*"):
        assert list((tmp_path / "work").glob(pattern))
    assert not list((tmp_path / "work").glob(".*"))


def test_test_py_and_evaluate_agree_with_validation(fitted, tmp_path, command):
    outputs = ("--work-dir", tmp_path, "--show-dir", tmp_path / "pictures", "--show-count", 1)
    said = tool("test.py", *fitted.model, *outputs)
    table = last_table(fitted.said)
    assert said.endswith(table)
    files = tmp_path / "results.json", tmp_path / "results_gt.json"
    assert command("evaluate", *files) == (0, table)
    assert [path.name for path in (tmp_path / "pictures").iterdir()] == ["val_000000.png"]


def test_two_processes_score_as_one_does(fitted, tmp_path, free_port):
    options = dict(env={"PORT": free_port, "OMP_NUM_THREADS": 1})
    two = run(
        "bash",
        ROOT / "tools/dist_test.sh",
        *fitted.model,
        2,
        "--out",
        tmp_path / "two.json",
        **options,
    )
    one = Command("test", *fitted.model, "--out", tmp_path / "one.json").wait()
    assert last_table(one) == last_table(two)
    assert (tmp_path / "two.json").read_text() == (tmp_path / "one.json").read_text()


@pytest.mark.only_on("torch", "maptr")
def test_the_commands_run_under_torchrun_with_no_launcher_flag(fitted, tmp_path, free_port):
    def torchrun(*words):
        launcher = "-m", "torch.distributed.run", "--nproc_per_node=2", f"--master_port={free_port}"
        return python(*launcher, "-m", "mmvoxel", *words, env={"OMP_NUM_THREADS": 1}, cwd=tmp_path)

    said = torchrun("create-data", "simulated", "--out", "data", "--train", 4, "--val", 3)
    assert said.count("Wrote") == 2
    config, checkpoint = fitted.model
    flags = "--data-root", "data", "--work-dir", "work"
    said = torchrun("train", config, *flags, "--load-from", checkpoint)
    assert torch.load(tmp_path / "work/epoch_2.pth")["meta"]["iter"] == 4  # half of one process's
    assert last_table(torchrun("test", config, "work/epoch_2.pth", *flags)) == last_table(said)


def test_predict_from_the_command_and_from_python(trained, simulated_root, tmp_path, command):
    file, model = simulated_root / "points/val_000000.npy", (trained.config, trained.checkpoint)
    for _ in range(2):  # its own outputs may be replaced
        assert command("predict", *model, file, "--out-dir", tmp_path, "--score-thr", 0)[0] == 0
    vectors = json.loads((tmp_path / "val_000000.json").read_text())["vectors"]
    assert len(vectors) == 20 and (tmp_path / "val_000000.png").stat().st_size > 9999
    assert MapPredictor(*model)(np.load(file), score_thr=0) == vectors
    status, said = command("predict", *model, file, "--cfg-options", "model.head.width=32")
    assert status == 1 and "does not fit the config's model" in said
    status, said = command("predict", *model, file, "--cfg-options", "model.head.widht=32")
    assert status == 1 and "unknown setting 'widht'" in said
    status, said = command("predict", trained.config, file, file)
    assert status == 1 and "is not a whole checkpoint" in said


@pytest.mark.parametrize(
    "words, name",
    [
        ("predict {config} {checkpoint} {cloud} --out-dir {out}", "val_000000.png"),
        ("predict {config} {checkpoint} {cloud} --out-dir {out}", "val_000000.json"),
        ("test {config} {checkpoint} --work-dir {out} --show-dir {out}", "val_000000.png"),
        ("test {config} {checkpoint} --work-dir {out}", "results.json"),
        ("create-data simulated --train 1 --val 1 --out {out}", "train.jsonl"),
    ],
)
def test_a_users_file_is_never_overwritten(trained, simulated_root, tmp_path, words, name):
    Image.new("RGB", (8, 8)).save(tmp_path / name, "png")
    theirs, cloud = (tmp_path / name).read_bytes(), simulated_root / "points/val_000000.npy"
    words = (each.format(**vars(trained), cloud=cloud, out=tmp_path) for each in words.split())
    assert f"{name} is there" in refusal(*words)
    assert (tmp_path / name).read_bytes() == theirs


def test_a_latin_1_file_name_is_predicted_and_drawn(trained, simulated_root, tmp_path):
    name = os.fsdecode("straße".encode("latin-1"))
    cloud = shutil.copy(simulated_root / "points/val_000000.npy", tmp_path / f"{name}.npy")
    Command("predict", trained.config, trained.checkpoint, cloud, "--out-dir", tmp_path).wait()
    Command("inspect", cloud, "--picture", tmp_path / "top.png").wait()
    assert (tmp_path / f"{name}.png").is_file() and (tmp_path / "top.png").is_file()


@pytest.mark.parametrize("flag", ["--tta", "--fuse-conv-bn", "--eval bbox", "--out a.pkl"])
def test_a_flag_of_mmdet3ds_is_refused_for_a_map_model(trained, flag):
    assert flag.split()[0] in refusal("test", trained.config, trained.checkpoint, *flag.split())


def test_spawned_workers_train_as_forked_ones_do(trained, tmp_path):
    setting = "mp_start_method" if HOST == "mmcv1" else "env_cfg.mp_cfg.mp_start_method"
    for method in ("spawn", "fork"):
        options = f"{setting}={method}", "data.workers_per_gpu=1", f"{EPOCHS}=1"
        train(trained.config, tmp_path / method, "--no-validate", "--cfg-options", *options)
    assert_same_weights(tmp_path / "spawn/epoch_1.pth", tmp_path / "fork/epoch_1.pth")


@pytest.mark.only_on("torch", "maptr")
def test_two_processes_with_an_empty_sample(simulated_root, tmp_path, free_port):
    root = shutil.copytree(simulated_root, tmp_path / "data")
    header, first, second, *_ = (root / "train.jsonl").read_text().splitlines()
    header = json.dumps({**json.loads(header), "sample_count": 2})
    empty = {**json.loads(second), "polylines": {}}
    np.save(root / empty["points"], np.zeros((0, 4)))
    (root / "train.jsonl").write_text("\n".join([header, first, json.dumps(empty)]))
    config, variables = (
        tiny_config(tmp_path, root, batch=1),
        {"PORT": free_port, "OMP_NUM_THREADS": 1},
    )
    said = run(
        "bash", ROOT / "tools/dist_train.sh", config, 2, "--work-dir", tmp_path, env=variables
    )
    assert f"{empty['points']} has no point in range" in said and "is skipped" not in said
    assert all(each.isfinite().all() for each in weights(tmp_path / "epoch_2.pth").values())


@pytest.mark.needs("data", "tensorboard")
def test_the_full_size_nuscenes_model_takes_a_step(tmp_path):
    classes = ["divider", "ped_crossing", "boundary"]
    header = dict(format="mmvoxel-index", version=1, classes=classes, root=str(DATA / "nuscenes"))
    lines = dict(divider=[[[1, -20], [1, 20]]], ped_crossing=[[[0, 5], [4, 5], [4, 8], [0, 5]]])
    sample = dict(token="a", points="ten_sweeps.float16.bin", polylines=lines)
    (tmp_path / "train.jsonl").write_text(f"{json.dumps(header)}\n{json.dumps(sample)}")
    config = ROOT / f"configs/{HOST}/maptrv2_lidar_nuscenes.py"
    flags = ("--data-root", tmp_path, "--work-dir", tmp_path, "--no-validate", "--cfg-options")
    Command(
        "train", config, *flags, f"{EPOCHS}=1", "data.workers_per_gpu=0", "dataset.sweeps=0"
    ).wait()
    moments = [
        x["exp_avg"] for x in torch.load(tmp_path / "epoch_1.pth")["optimizer"]["state"].values()
    ]
    assert all(each.isfinite().all() for each in moments) and moments[0].any()


@pytest.mark.needs("mmcv1", "data", "tensorboard")
def test_the_overfit_config_learns_from_real_sweeps(av2_root, tmp_path):
    flags = ("--data-root", av2_root, "--work-dir", tmp_path, "--cfg-options")
    options = ("runner.max_epochs=1", "data.train.repeat=12", "log_config.interval=4")
    said = tool("train.py", ROOT / "configs/mmcv1/maptrv2_lidar_overfit_av2.py", *flags, *options)
    first, _, last = map(float, re.findall(r" loss: ([\d.]+)", said))
    assert last < first and "\nmAP: 0." in said and (tmp_path / "epoch_1.pth").exists()


def test_a_deterministic_run_with_synchronized_norms_on_two_processes(
    simulated_root, tmp_path, free_port
):
    watcher = "from torch import are_deterministic_algorithms_enabled as is_strict\n"
    watcher += "import atexit\natexit.register(lambda: print(f'strict: {is_strict()}'))"
    (tmp_path / "watcher.py").write_text(watcher)
    flags = (
        "--data-root",
        simulated_root,
        "--work-dir",
        tmp_path,
        "--deterministic",
        "--no-validate",
    )
    options = (
        "sync_bn=torch",
        "find_unused_parameters=True",
        "custom_imports.imports=[mmvoxel.registry,watcher]",
    )
    said = run(
        "bash",
        ROOT / "tools/dist_train.sh",
        tiny_config(tmp_path, batch=1),
        2,
        *flags,
        "--cfg-options",
        *options,
        env={"PORT": free_port, "OMP_NUM_THREADS": 1},
        paths=[tmp_path],
    )
    assert said.count("strict: True") == 2
    assert all(each.isfinite().all() for each in weights(tmp_path / "epoch_2.pth").values())


@pytest.mark.needs("mmengine")
def test_mmengines_loader_pins_memory_for_a_gpu(trained):
    from mmvoxel.train.config import load_index_task
    from mmvoxel.train.runners.mmengine.indexed import _loader

    task = load_index_task(trained.config)
    for device, pins in (("cpu", False), ("cuda:1", True)):
        assert _loader(task, "train", None, torch.device(device))["pin_memory"] == pins
