"""A small fusion model through the commands, on this stack's runner."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest
from PIL import Image

from mmvoxel.predict import MapPredictor
from rigs import FRAMES, write_folder
from training_runs import HOST, Command, assert_same_weights, on_ranks, refusal, tiny_config, train

pytestmark = [pytest.mark.slow, pytest.mark.needs("torchvision")]


@pytest.fixture(scope="module")
def fusion(simulated_root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fusion")
    config = tiny_config(folder, simulated_root)
    text = (
        config.read_text()
        .replace("lidar_small", "fusion_small")
        .replace("train=dict(", "train=dict(jitter=True, ")
    )
    config.write_text(text + "dataset = dict(images=dict(size=(32, 104)))\n")
    said = train(config, folder, "--cfg-options", "model.camera_encoder.grid_mask=0.7")
    return SimpleNamespace(
        config=config, work=folder, model=(config, folder / "epoch_2.pth"), said=said
    )


def test_it_trains_and_resumes_to_the_same_bits(fusion, tmp_path):
    assert (
        "loss_depth" in fusion.said and "loss_image_mask" in fusion.said and "mAP: " in fusion.said
    )
    options = "--cfg-options", "model.camera_encoder.grid_mask=0.7"
    train(fusion.config, tmp_path, "--resume", fusion.work / "epoch_1.pth", *options)
    assert_same_weights(tmp_path / "epoch_2.pth", fusion.model[1])


def test_two_ranks_train_with_a_missing_image(fusion, simulated_root, tmp_path, free_port):
    data = shutil.copytree(simulated_root, tmp_path / "data")
    for path in data.glob("images/*/train_000001.jpg"):
        path.unlink()
    words = "--data-root", data, "--work-dir", tmp_path, "--sync-bn", "torch"
    said = on_ranks(
        free_port, "train", fusion.config, *words, "--cfg-options", "data.samples_per_gpu=1"
    )
    assert "'train_000001' has no image" in "".join(said) and (tmp_path / "epoch_2.pth").exists()
    shutil.rmtree(data / "images")
    assert "has an image, such as" in refusal("train", fusion.config, *words)


def test_predicting_an_index_gives_the_tests_lines_and_both_show_the_images(
    fusion, simulated_root, tmp_path
):
    Command(
        "test",
        *fusion.model,
        "--work-dir",
        tmp_path,
        "--show-dir",
        tmp_path / "a",
        "--show-count",
        1,
    ).wait()
    words = simulated_root / "val.jsonl", "--out-dir", tmp_path / "b", "--score-thr", 0
    Command("predict", *fusion.model, *words).wait()
    for result in json.loads((tmp_path / "results.json").read_text())["results"]:
        predicted = json.loads((tmp_path / f"b/{result['sample_token']}.json").read_text())
        assert predicted["vectors"] == result["vectors"]
    assert all(Image.open(tmp_path / f"{x}/val_000000.png").width > 1500 for x in "ab")


def test_a_folder_needs_no_polylines_but_a_lone_cloud_lacks_its_images(fusion, tmp_path):
    shutil.rmtree(write_folder(tmp_path) / "polylines")
    predictor = MapPredictor(*fusion.model)
    found = dict(predictor.predict_dataset(tmp_path, score_thr=0))
    assert tuple(found) == FRAMES and len(found["1"]) == 20
    with pytest.raises(ValueError, match="needs images"):
        predictor(tmp_path / "points/1.npy")


def test_another_image_size_is_refused(fusion, tmp_path):
    words = "--work-dir", tmp_path, "--cfg-options", "dataset.images.size=[64,208]"
    assert "images.size was [32, 104]" in refusal("test", *fusion.model, *words)


def test_frozen_weights_get_no_warning_and_a_wrong_ground_is_refused(
    fusion, simulated_root, tmp_path
):
    data = shutil.copytree(simulated_root, tmp_path / "data")
    header, *samples = map(json.loads, (data / "train.jsonl").read_text().splitlines())
    for lines in (lines for each in samples for lines in each["polylines"].values()):
        lines[:] = [[vertex[:2] for vertex in line] for line in lines]
    (data / "train.jsonl").write_text("\n".join(map(json.dumps, [header, *samples])))
    options = [
        *("--data-root", data, "--cfg-options", "model.camera_encoder.ground_z=-1.6"),
        "model.camera_encoder.backbone.frozen_norms=True",
        f"{'optimizer' if HOST == 'mmcv1' else 'optim_wrapper'}.paramwise_cfg.bias_lr_mult=2",
    ]
    words = fusion.config, tmp_path, "--load-from", fusion.model[1], *options
    assert re.search(r"at z = -1.6, but the ground is at -?0.0", train(*words, status=1))
    said = train(*words, "ignore_mismatch=[ground]")
    assert "requires_grad" not in said.rpartition("Config:")[2]
    assert "[ground]" in Command("inspect", fusion.config, *options).wait(1)
