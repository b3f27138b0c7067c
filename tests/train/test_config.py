import re

import numpy as np
import pytest

from mmvoxel.other_packages import as_dict, is_installed
from mmvoxel.task import SPLITS
from mmvoxel.train.config import apply_flags, load_index_task, read_config
from mmvoxel.train.generations import MMENGINE
from mmvoxel.train.overrides import parse_options
from mmvoxel.train.saved_config import as_text, parse_saved
from support import ROOT
from training_runs import CHECKPOINTS, EPOCHS, HOST, OPTIMIZER, names_in, refusal, tiny_config

OTHER_HOST = "mmengine" if HOST == "mmcv1" else "mmcv1"


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob(f"configs/{HOST}/*lidar*.py")), ids=lambda x: x.stem
)
def test_every_shipped_model_builds(path):
    task = load_index_task(str(path))
    x_min, y_min, _, x_max, y_max, _ = task.point_cloud_range
    cells = np.array([y_max - y_min, x_max - x_min]) / task.model["bev_resolution"]
    assert task.build_model().bev_size == pytest.approx(cells)


@pytest.mark.parametrize(
    "place",
    [
        "model",
        "model.head",
        "model.neck",
        "model.loss",
        "model.lidar_encoder",
        "model.lidar_encoder.voxelize",
        "model.lidar_encoder.backbone",
        "dataset",
        "data.train.augment",
    ],
)
def test_a_misspelt_setting_is_named_with_the_known_ones(simulated_root, tmp_path, place):
    with pytest.raises(ValueError, match=r"setting 'widht'; (did you mean|it takes \w+, )"):
        task = load_index_task(str(tiny_config(tmp_path)), [f"{place}.widht=1"], simulated_root)
        task.build_model()
        task.build_dataset("train")


def test_options_are_read_as_mmdet3d_reads_them():
    found = parse_options(["a=1e-3", "b=[x,y z]", "c=1,2", "d=None", "e=/a b/c=d", "f=(1,(2,3))"])
    assert list(found.values()) == [0.001, ["x", "y z"], [1, 2], None, "/a b/c=d", (1, (2, 3))]


@pytest.mark.parametrize(
    "option, message",
    [
        ("data.sample_per_gpu=1", "'sample_per_gpu'; did you mean 'samples_per_gpu'"),
        ("map_class=[a]", "'map_class'; did you mean 'map_classes'"),
        ("train_cfg.max_epochs=1" if HOST == "mmcv1" else "runner.max_epochs=1", "unknown setting"),
        (
            "model.classes=[boundary,divider,ped_crossing]",
            "model.classes is .* set only map_classes",
        ),
        ("data.val.classes=[divider]", "data.val.classes is .* set only map_classes"),
        ("model.point_cloud_range=[-9,-9,-1,9,9,3]", "model.point_cloud_range is .* set only"),
        ("model.type=Absent", "'Absent', which is not a map model"),
        ("custom_imports.imports=[absent.module]", "'absent.module', which Python cannot find"),
    ],
)
def test_a_setting_that_would_be_ignored_or_would_disagree_is_refused(tmp_path, option, message):
    with pytest.raises((ValueError, ImportError), match=message):
        load_index_task(tiny_config(tmp_path), [option])


def test_the_models_classes_serve_where_map_classes_is_not_set(tmp_path):
    options = ["map_classes=None", "model.classes=[boundary,divider]"]
    task = load_index_task(tiny_config(tmp_path), options)
    assert task.dataset_settings("train")["classes"] == ["boundary", "divider"]


def test_the_test_split_builds_on_val_unless_it_names_its_own_index(simulated_root, tmp_path):
    path, val = tiny_config(tmp_path, simulated_root), "data.val.load_interval=3"
    for option, count in (("load_interval=2", 2), ("sweeps=0", 1), ("ann_file=train.jsonl", 4)):
        assert (
            len(load_index_task(path, [val, f"data.test.{option}"]).build_dataset("test")) == count
        )


@pytest.mark.parametrize("release", ["0.1.0", "this"])
def test_flags_win_over_a_runs_saved_config(trained, release):
    saved = (
        ROOT / f"tests/released/0.1.0-{HOST}/config.py"
        if release == "0.1.0"
        else trained.work / "tiny.py"
    )
    options = ["map_classes=[divider]", "dataset.intensity_scale=2", "data.val.sweeps=1"]
    config = read_config(saved)
    task = apply_flags(config, options, "new/root")
    assert task.model_settings()["classes"] == ["divider"]
    for split in SPLITS:
        found = task.dataset_settings(split)
        assert [found[x] for x in ("data_root", "classes", "intensity_scale")] == [
            "new/root",
            ["divider"],
            2,
        ]
        assert not {"dataset", "batch_size"} & set(config.get(f"{split}_dataloader", ()))
    assert task.dataset_settings("test")["sweeps"] == 1


def test_a_saved_config_reads_back_whatever_its_text(tmp_path):
    config = read_config(tiny_config(tmp_path))
    apply_flags(config, data_root='it\'s "é" \\ here {{{ fileBasename }} ' * 20)
    (tmp_path / "saved.py").write_text(as_text(config), encoding="utf-8")
    assert as_dict(read_config(tmp_path / "saved.py")) == as_dict(config)
    assert parse_saved(as_text(config))["data_root"] == config.data_root


def test_a_packaged_config_is_found_by_name_and_a_wrong_name_gets_the_nearest(tmp_path):
    name = f"{HOST}/maptrv2_lidar_av2.py"
    assert as_dict(read_config(f"mmvoxel::{name}")) == as_dict(read_config(ROOT / "configs" / name))
    (tmp_path / "mine.py").write_text(f"_base_ = 'mmvoxel::{HOST}/maptrv2_av2.py'")
    with pytest.raises(FileNotFoundError, match=f"the nearest are {name}"):
        read_config(tmp_path / "mine.py")


def test_a_config_that_cannot_be_read_gets_one_line(tmp_path):
    (tmp_path / "mine.py").write_text("model = dict(a=undefined)")
    assert re.search(
        r"mine.py cannot be read: NameError.*undefined", refusal("train", tmp_path / "mine.py")
    )


def test_a_missing_runner_gets_its_install_command():
    assert "pip install" in refusal("train", f"mmvoxel::{OTHER_HOST}/maptrv2_lidar_av2.py")


@pytest.mark.parametrize("command, words", [("train", ()), ("test", ("epoch_1.pth",))])
def test_a_missing_mmdet3d_gets_its_install_command(tmp_path, command, words):
    wanted = {"mmcv1": r"mmdet3d==1\.0\.0rc6", "mmengine": r"mmdet3d>=1\.1"}
    markers = {"mmcv1": "runner", "mmengine": "optim_wrapper"}
    for host in [OTHER_HOST] if is_installed("mmdet3d") else wanted:
        (tmp_path / "stock.py").write_text(
            f"model = dict(type='VoxelNet')\n{markers[host]} = dict()"
        )
        for config in (f"mmvoxel::{host}/detectors/second.py", tmp_path / "stock.py"):
            assert re.search(f"run: pip install .*{wanted[host]}", refusal(command, config, *words))


def test_the_docs_install_mmdet3d_as_the_error_does_and_keep_numpy_1():
    command = MMENGINE.install_mmdet3d
    assert "'numpy<2'" in command
    assert command in (ROOT / "docs/training.md").read_text().splitlines()


def test_a_saved_config_needs_no_import(tmp_path):
    config = read_config(tiny_config(tmp_path))
    config.extra = [float("inf"), np.float32(0.5), np.arange(2), tmp_path, np.ndarray]
    (tmp_path / "saved.py").write_text(as_text(config), encoding="utf-8")
    found = read_config(tmp_path / "saved.py").extra
    assert found == [float("inf"), 0.5, [0, 1], str(tmp_path), "numpy.ndarray"]


@pytest.mark.parametrize(
    "option, message",
    [
        (f"{EPOCHS[:-1]}=1", "'max_epoch'; did you mean 'max_epochs'"),
        (f"{CHECKPOINTS}.max_keep_ckpt=1", "did you mean 'max_keep_ckpts'"),
        (f"{OPTIMIZER}.type=Adamw", "no optimizer 'Adamw'; the nearest are Adam"),
        (f"{'evaluation' if HOST == 'mmcv1' else CHECKPOINTS}.save_best=map", "use one of mAP, "),
    ],
)
def test_a_misspelt_setting_of_the_runner_stops_it_before_the_first_step(
    trained, tmp_path, option, message
):
    words = "--work-dir", tmp_path, "--cfg-options", option
    assert message in refusal("train", trained.config, *words) and not names_in(tmp_path)
