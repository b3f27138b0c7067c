"""The commands and the code of docs/detectors.md, with a small model that learns its frames."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

from bag_files import records, writing_bag
from mmvoxel import ops
from mmvoxel.data.datasets.simulated.lidar import SENSOR_HEIGHT, Ground, scan, seen_cars
from mmvoxel.data.datasets.simulated.streets import random_street
from mmvoxel.export.writing import exportable
from mmvoxel.predict import Predictor
from mmvoxel.train.checkpoints import RECORD, as_checkpoint, record_of
from mmvoxel.train.config import apply_flags, load_index_task, read_config
from mmvoxel.train.weights import load_fitting_weights
from runtimes import in_onnxruntime
from support import ROOT
from training_runs import Command

pytestmark = [
    pytest.mark.needs("mmdet3d", "onnxruntime", "rosbags"),
    pytest.mark.only_on("lite"),
    pytest.mark.filterwarnings("ignore"),
]
CARS = [((6, 3), 0.5), ((-5, 5), 2.0), ((-4, -6), -0.3), ((5, -5), -2.4)]
SMALL = """
point_cloud_range, cell_size = [-9.6, -9.6, -3, 9.6, 9.6, 1], 0.6
norm = dict(norm_cfg=dict(type="BN", momentum=0.3))
model = dict(
    pts_voxel_encoder=dict(norm_cfg=dict(type="BN1d", momentum=0.3)),
    pts_backbone=dict(out_channels=[32], layer_nums=[2], layer_strides=[2], **norm),
    pts_neck=dict(out_channels=[32], upsample_strides=[1], **norm),
    pts_bbox_head=dict(share_conv_channel=32, separate_head=dict(head_conv=16)),
)
train = dict(augment=None, paste=0, min_epoch_size=5)
data = dict(samples_per_gpu=1, workers_per_gpu=0, train=train)
train_cfg, default_hooks = dict(val_interval=20), dict(checkpoint=dict(interval=20))
param_scheduler = [dict(type="CosineAnnealingLR", by_epoch=False)]
optim_wrapper = dict(optimizer=dict(lr=6e-3))
visualizer = dict(vis_backends=[dict(type="LocalVisBackend")])
"""
PUBLISHED = {
    "centerpoint": "centerpoint/centerpoint_pillar02_second_secfpn_8xb4-cyclic-20e_nus-3d.py",
    "centerpoint_voxel": "centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py",
    "pointpillars": "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py",
}


def _write_labelled_folder_and_bag():
    """Six scans of one car park. The bag has a seventh, which is returned with its cars."""
    rng = np.random.default_rng(0)
    street = random_street(rng)
    street.cars = [(np.array(centre, float), heading) for centre, heading in CARS]
    ground = Ground(street)
    for folder in ("points", "labels"):
        Path("mydata", folder).mkdir(parents=True)
    for at in range(7):
        points = scan(street, ground, rng).astype(np.float32)
        cars = seen_cars(street, points)
        points[:, 2] -= SENSOR_HEIGHT
        cars[:, 2] -= SENSOR_HEIGHT
        if at < 6:
            np.save(f"mydata/points/{at}.npy", points)
            np.savetxt(f"mydata/labels/{at}.txt", cars, fmt="%f " * 7 + "Car")
    with writing_bag(Path("."), "mcap") as bag:
        bag.cloud("/points", 10**18, "lidar", records(points))
    return points, cars


def _as_autoware(encoder, head, settings, cloud):
    """The best box, by the steps of Autoware's node. `cloud` has five columns."""
    low, high = np.float32(settings["point_cloud_range"]).reshape(2, 3)
    size = np.float32(settings["voxel_size"])
    width, height, _ = ((high - low) / size).astype(int)
    cloud = cloud[((cloud[:, :3] >= low) & (cloud[:, :3] < high)).all(1)]
    cells, owners = np.unique((cloud[:, :3] - low) // size, axis=0, return_inverse=True)
    features = np.zeros((len(cells) + 9, 32, settings["encoder_in_feature_size"]), np.float32)
    for at, cell in enumerate(cells):
        own = cloud[owners.ravel() == at][:32]
        offsets = own[:, :3] - own[:, :3].mean(0), own[:, :3] - (low + (cell + 0.5) * size)
        features[at, : len(own)] = np.hstack([own, *offsets])
    ((pillars,),) = in_onnxruntime(encoder, [{"input_features": features}])
    canvas = np.zeros((1, 32, height, width), np.float32)
    canvas[0, :, cells[:, 1].astype(int), cells[:, 0].astype(int)] = pillars[: len(cells), 0]
    (maps,) = in_onnxruntime(head, [{"spatial_features": canvas}])
    assert [each.shape[1] for each in maps[1:]] == [2, 1, 3, 2, 2]
    _, _, y, x = np.unravel_index(maps[0].argmax(), maps[0].shape)
    _, offset, z, sizes, turn, _ = (each[0, :, y, x] for each in maps)
    centre = low[:2] + size[:2] * settings["downsample_factor"] * (offset + np.array([x, y]))
    yaw = np.angle(np.exp(1j * (-np.arctan2(*turn) - np.pi / 2)))
    return [*centre, *z, *np.exp(sizes[[1, 0, 2]]), yaw]


@pytest.mark.slow
def test_the_page_leads_from_labels_to_onnx_files(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    sweep, cars = _write_labelled_folder_and_bag()
    page, said, names = (ROOT / "docs/detectors.md").read_text(), {}, {"sweep": sweep}
    for language, block in re.findall(r"```(bash|python)\n(.*?)```", page, re.S):
        if block.startswith("_base_"):
            Path("mine.py").write_text(block + SMALL)
        elif language == "python":
            exec(block, names)
        for _, *words in map(shlex.split, re.findall("^mmvoxel .*", block, re.M)):
            status, text = (0, Command(*words).wait()) if "train" in words else command(*words)
            assert status == 0, text
            said[words[0]] = text
    assert re.fullmatch(r"mAP: (0\.[89]\d+|1\.0000)", said["test"].splitlines()[-1]), said["test"]
    assert said["test"].splitlines()[-1] in said["train"] and list(Path("pictures").glob("*.png"))

    (written,) = Path("predictions").glob("*.json")
    found = json.loads(written.read_text())["boxes"]
    assert found == names["found"] and written.with_suffix(".png").is_file()
    boxes = np.array([each["box"] for each in found])
    overlaps = ops.boxes_iou3d(torch.from_numpy(cars), torch.from_numpy(boxes[:4]))
    assert overlaps.amax(1).min() > 0.5 and {each["cls_name"] for each in found} == {"Car"}
    np.testing.assert_allclose(names["boxes"][names["scores"] >= 0.3], boxes, atol=1e-3)

    settings = {x: json.loads(y) for x, y in re.findall(r"^  (\w+): (.*)", said["export"], re.M)}
    best = _as_autoware("head_encoder.onnx", "head.onnx", settings, names["points"])
    np.testing.assert_allclose(best, boxes[0], atol=1e-2)

    model = "mine.py", "work_dirs/mine/epoch_20.pth"
    assert Predictor(*model)(np.zeros((0, 4))) == []
    _, control = command("test", *model, "--cfg-options", "data.test.use_lidar=False")
    assert float(control.split()[-1]) < 0.1
    status, text = command("predict", *model, "drive.mcap", "--cfg-options", "cell_size=0.3")
    assert status == 1 and "voxel_size was" in text


def _task(name, root):
    config = f"mmvoxel::mmengine/detectors/{name}_custom.py"
    return load_index_task(config, ["point_cloud_range=[-24,-16,-1,24,16,3]", "cell_size=1"], root)


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_all_of_a_published_model_fits_but_its_classes(name, simulated_root):
    from mmengine.registry import MODELS

    settings = apply_flags(read_config(f"mmdet3d::{PUBLISHED[name]}")).model
    stock = MODELS.build({**settings, "_scope_": "mmdet3d"})
    checkpoint = as_checkpoint("zoo.pth", stock.state_dict())
    task = _task(name, simulated_root)
    task = task.completed(task.settings_in(checkpoint.weights))
    model = task.build_model()
    account = load_fitting_weights(model, checkpoint, task)
    assert "not in the checkpoint" not in account
    reshaped = re.findall(r"[\w.]+", account.partition("of another shape:")[2])
    assert len(reshaped) == (6 if name == "pointpillars" else 0)  # nuScenes' first task is a car
    assert all(each.startswith("bbox_head.conv_") for each in reshaped)
    for part, layers in stock.named_children():
        if part.endswith(("backbone", "neck")):  # strides and epsilons have no shape
            assert (
                repr(getattr(model, part)).split("init_cfg")[0] == repr(layers).split("init_cfg")[0]
            )

    dataset = task.build_dataset("train")
    empty = {**dataset[1], "points": torch.zeros(0, 5), "boxes": dataset[1]["boxes"].take([])}
    sum(model([dataset[0], empty]).values()).backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pointpillars", "centerpoint_voxel"])
def test_the_first_part_of_a_split_model_gives_the_eager_map(name, simulated_root, tmp_path):
    """PointPillars has four columns, and overwrites three of them."""
    from mmvoxel import StaticBranch
    from mmvoxel.layers.branch_file import branch_file

    task = _task(name, simulated_root).completed({})
    meta = {RECORD: record_of(task)}
    torch.save({"state_dict": task.build_model().state_dict(), "meta": meta}, tmp_path / "a.pth")
    model = exportable(task, str(tmp_path / "a.pth"), True, None)
    frames = model.frames_in(simulated_root / "val.jsonl")
    raw = model.own_case(frames, frames.samples[0]).points
    with torch.no_grad():
        expected = model.branch(
            [task.build_dataset("val")[0]["points"][:, : model.detector.columns]]
        )
        if model.pillars:
            found = model.pillars.map_of(lambda x: model.pillars(torch.from_numpy(x)).numpy(), raw)
        else:
            file = branch_file(model.branch, len(raw), intensity_scale=model.intensity_scale)
            found, _ = StaticBranch.load(file)([torch.from_numpy(raw)])
    assert expected.abs().max() > 0
    np.testing.assert_allclose(found, expected, atol=1e-4 * float(expected.abs().max()))
