import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mmvoxel.predict import MapPredictor
from support import DATA, ROOT, assert_same, run
from training_runs import HOST, tiny_config, tool, weights

pytestmark = pytest.mark.needs("tensorboard")


@pytest.fixture(scope="module")
def trained(tmp_path_factory, simulated_root):
    folder = tmp_path_factory.mktemp("run")
    config, data = tiny_config(folder), ("--data-root", simulated_root)
    said = tool("train.py", config, *data, "--work-dir", folder / "work")
    work, checkpoint = folder / "work", folder / "work/epoch_2.pth"
    return SimpleNamespace(config=config, data=data, work=work, checkpoint=checkpoint, said=said)


def test_a_run_shows_progress_and_leaves_checkpoints_and_curves(trained):
    assert "eta:" in trained.said and "\nmAP: 0." in trained.said
    for pattern in ("epoch_1.pth", "best_mAP_epoch_*.pth", "**/events.out.tfevents.*"):
        assert list(trained.work.glob(pattern))
    assert not list(trained.work.glob(".*"))


def test_a_run_killed_while_saving_resumes_to_the_same_weights(trained, tmp_path):
    work = shutil.copytree(trained.work, tmp_path / "work", symlinks=True)
    (work / "epoch_2.pth").write_bytes(trained.checkpoint.read_bytes()[:9999])
    tool("train.py", trained.config, *trained.data, "--work-dir", work, "--resume")
    first, resumed, unbroken = map(
        weights, (work / "epoch_1.pth", work / "epoch_2.pth", trained.checkpoint)
    )
    assert_same(list(resumed.values()), list(unbroken.values()))
    assert not torch.equal(first["head.point_embedding"], resumed["head.point_embedding"])


def test_test_py_and_evaluate_agree_with_validation(trained, tmp_path, command):
    outputs = ("--work-dir", tmp_path, "--show-dir", tmp_path / "pictures", "--show-count", 1)
    said = tool("test.py", trained.config, trained.checkpoint, *trained.data, *outputs)
    table = said[said.rindex("class  ") :]
    assert re.search(r"\nmAP: 0\.\d{4}\n$", table) and table in trained.said
    assert command("evaluate", tmp_path / "results.json", tmp_path / "results_gt.json") == (
        0,
        table,
    )
    assert [path.name for path in (tmp_path / "pictures").iterdir()] == ["val_000000.png"]


def test_predict_from_the_command_and_from_python(trained, simulated_root, tmp_path, command):
    file, model = simulated_root / "points/val_000000.npy", (trained.config, trained.checkpoint)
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


def test_two_processes_with_an_empty_sample(simulated_root, tmp_path, free_port):
    root = shutil.copytree(simulated_root, tmp_path / "data")
    header, first, second, *_ = (root / "train.jsonl").read_text().splitlines()
    empty = {**json.loads(second), "polylines": {}}
    np.save(root / empty["points"], np.zeros((0, 4)))
    (root / "train.jsonl").write_text("\n".join([header, first, json.dumps(empty)]))
    config, options = (
        tiny_config(tmp_path, batch=1),
        dict(env={"PORT": free_port, "OMP_NUM_THREADS": 1}),
    )
    common = ("--data-root", root, "--work-dir", tmp_path)

    said = run("bash", ROOT / "tools/dist_train.sh", config, 2, *common, **options)
    assert f"{empty['points']} has no point in range" in said
    model = (config, tmp_path / "epoch_2.pth")
    assert all(each.isfinite().all() for each in weights(model[1]).values())
    both = ("--out", tmp_path / "two.json")
    two = run("bash", ROOT / "tools/dist_test.sh", *model, 2, *common, *both, **options)
    one = tool("test.py", *model, *common, **options)
    table = one[one.rindex("class  ") :]
    assert table in two and table in said
    assert (tmp_path / "two.json").read_text() == (tmp_path / "results.json").read_text()


@pytest.mark.needs("data")
def test_the_full_size_nuscenes_model_takes_a_step(tmp_path):
    classes = ["divider", "ped_crossing", "boundary"]
    header = dict(format="mmvoxel-index", version=1, classes=classes, root=str(DATA / "nuscenes"))
    lines = dict(divider=[[[1, -20], [1, 20]]], ped_crossing=[[[0, 5], [4, 5], [4, 8], [0, 5]]])
    sample = dict(token="a", points="ten_sweeps.float16.bin", polylines=lines)
    (tmp_path / "train.jsonl").write_text(f"{json.dumps(header)}\n{json.dumps(sample)}")
    epochs = "runner.max_epochs=1" if HOST == "mmcv1" else "train_cfg.max_epochs=1"
    config = ROOT / f"configs/{HOST}/maptrv2_lidar_nuscenes.py"
    flags = ("--data-root", tmp_path, "--work-dir", tmp_path, "--no-validate", "--cfg-options")
    tool("train.py", config, *flags, epochs, "data.workers_per_gpu=0")
    moments = [
        x["exp_avg"] for x in torch.load(tmp_path / "epoch_1.pth")["optimizer"]["state"].values()
    ]
    assert all(each.isfinite().all() for each in moments) and moments[0].any()


@pytest.mark.needs("mmcv1", "data")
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
def test_mmengine_resumes_on_the_cpu_and_pins_memory_for_a_gpu(trained, monkeypatch):
    from mmvoxel.hosts.config import load_map_config
    from mmvoxel.hosts.mmengine import runner

    asked = {}
    monkeypatch.setattr(
        runner.Runner, "resume", lambda self, filename, **options: asked.update(options)
    )
    object.__new__(runner._Runner).resume("epoch_1.pth")
    assert asked == {"map_location": "cpu"}
    config = load_map_config(str(trained.config))
    for config.device, pins in (("cpu", False), ("cuda:1", True)):
        assert runner._loader(config, "train")["pin_memory"] == pins
