"""The dataset and the settings of a detector on an index. None of this needs mmdet3d."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mmvoxel.data.boxes import Boxes, holds
from mmvoxel.data.index import Sample, Sweep, write_index
from mmvoxel.detection.dataset import BoxDataset, paste_objects
from mmvoxel.errors import InputError
from mmvoxel.export.pillars import autoware_maps
from mmvoxel.train.config import read_config, task_of
from mmvoxel.train.generations import MMENGINE
from mmvoxel.train.overrides import override
from support import ROOT

pytestmark = pytest.mark.any_stack
RANGE = [-20, -20, -3, 20, 20, 3]
CAR, POST = [4, 2, 1.5], [0.6, 0.6, 2]


def _box(x, y, size=CAR, yaw=0.5, ground=-2):
    return [x, y, ground + size[2] / 2, *size, yaw]


def _cloud(boxes, ground=-2):
    """Ground with an intensity of 0. Each box is full of points, of 2 in front and 1 behind."""
    x, y = np.mgrid[-20:20:0.4, -20:20:0.4].reshape(2, -1)
    parts = [np.column_stack([x, y, np.full(len(x), ground - 0.15), 0 * x])]
    for box in np.array(boxes):
        inside = np.random.default_rng(0).uniform(-0.5, 0.5, (200, 3)) * box[3:6]
        flat = (inside[:, 0] + 1j * inside[:, 1]) * np.exp(1j * box[6])
        xyz = np.column_stack([flat.real, flat.imag, inside[:, 2]]) + box[:3]
        parts.append(np.column_stack([xyz, 1 + (inside[:, 0] > 0)]))
    return np.pad(np.vstack(parts), [(0, 0), (0, 1)]).astype(np.float32)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Five frames with a car, one with a post, and one that is not labelled."""
    root, samples = tmp_path_factory.mktemp("boxes"), []
    frames = [{"car": [_box(5 * at - 10, 6)]} for at in range(5)]
    frames += [{"post": [_box(3, -8, POST)]}, None]
    for at, boxes in enumerate(frames):
        np.save(root / f"{at}.npy", _cloud([x for each in (boxes or {}).values() for x in each]))
        if at == 0:
            boxes["car"] += [_box(0, -15), _box(30, 0)]  # one is hidden, and one is out of range
        arrays = boxes and {name: np.array(each) for name, each in boxes.items()}
        samples.append(Sample(str(at), Sweep(f"{at}.npy"), {}, boxes=arrays))
    for name in ("train", "val"):
        names = dict(classes=[], box_classes=["car", "post", "bus"])
        write_index(root / f"{name}.jsonl", samples, source="x", root=root, map_range=None, **names)
    return root


def _dataset(root, classes=("car", "post"), **settings):
    place = dict(data_root=root, ann_file="train.jsonl", point_cloud_range=RANGE)
    return BoxDataset(**place, classes=classes, **settings)


def _task(root, name, **options):
    config = read_config(f"mmvoxel::mmengine/detectors/{name}_custom.py")
    given = dict(data_root=str(root), class_names=["car", "post"], point_cloud_range=RANGE)
    override(config, {**given, **options})
    task = task_of(config)
    task.check_settings()
    return task


def test_only_labelled_frames_and_seen_boxes_in_range_are_used(root):
    dataset = _dataset(root, min_epoch_size=20)
    assert len(dataset) == 24 and {dataset[at]["token"] for at in range(24)} == set("012345")
    np.testing.assert_allclose(dataset[0]["boxes"].boxes, [_box(-10, 6)])
    for classes in (["car", "van"], ["car", "car"]):
        with pytest.raises(InputError, match=r"each once: \['car', 'post', 'bus'\]"):
            _dataset(root, classes)


def test_boxes_keep_their_points_and_their_fronts_when_moved_and_pasted(root):
    augment = dict(flip_x=0.5, flip_y=0.5, rotate=(-3, 3), scale=(0.7, 1.3))
    dataset, pasted = _dataset(root, augment=augment, paste=2), []
    for _ in range(30):
        item = dataset[2]
        points, (boxes, labels, _) = item["points"].numpy(), item["boxes"]
        owned = holds(points, boxes, margin=1e-3) & (points[:, 3] > 0)
        assert owned.sum(1).tolist() == [200] * len(boxes)
        for box, own in zip(boxes, owned):
            ahead = (points[own, :2] - box[:2]) @ [np.cos(box[6]), np.sin(box[6])]
            assert ((ahead > 0) == (points[own, 3] == 2)).all()
            assert np.ptp(ahead) > 0.95 * box[3]
        pasted += labels[1:].tolist()
    assert len(pasted) > 40 and 0.35 < np.mean(pasted) < 0.65  # though one frame in six has a post


def test_an_object_is_pasted_only_onto_free_ground():
    labelled, unlabelled, free, unseen = _box(5, 5), _box(-5, 5), _box(5, -5), _box(30, 0)
    points = _cloud([_box(5, 5, ground=-1.5), _box(-5, 5, ground=-1.5)], ground=-1.5)
    truth = Boxes(np.array([_box(5, 5, ground=-1.5)]), np.array([0]))
    donors = Boxes(np.array([labelled, unlabelled, free, unseen]), np.array([1, 2, 3, 4]))
    merged, found = paste_objects(points, truth, _cloud(donors.boxes), donors)
    assert found.labels.tolist() == [0, 3]
    np.testing.assert_allclose(found.boxes[1], _box(5, -5, ground=-1.65), atol=1e-6)
    assert merged.dtype == np.float32
    assert (merged[holds(merged, found.boxes[1:], 1e-3)[0], 3] > 0).tolist() == [True] * 200


@pytest.mark.parametrize("name", ["centerpoint", "centerpoint_voxel", "pointpillars"])
@pytest.mark.parametrize("box", [RANGE, [0, -39.7, -3, 70.3, 20, 1.2]])
def test_the_grid_covers_the_range_and_suits_the_strides(root, name, box):
    task = _task(root, name, point_cloud_range=box).completed({})
    model = {key.replace("pts_", ""): each for key, each in task.model_settings().items()}
    size, middle = model["data_preprocessor"]["voxel_layer"]["voxel_size"], model["middle_encoder"]
    y, x = middle.get("output_shape") or middle["sparse_shape"][1:]
    np.testing.assert_allclose(np.multiply(size[:2], [x, y]), np.subtract(box[3:5], box[:2]))
    np.testing.assert_allclose(size[:2], task.cell_size, rtol=0.03)
    assert x % 8 == y % 8 == 0


def test_anchors_and_intensity_follow_the_labels_and_then_the_checkpoint(root, tmp_path):
    settings = _task(root, "pointpillars").completed({}).weight_settings()
    assert settings["anchors"] == [[*CAR, -2], [*POST, -2]]
    assert settings["intensity_scale"] == 0.6 / 2  # what the brightest points become
    assert _task(tmp_path, "pointpillars").completed(settings).weight_settings() == settings


@pytest.mark.parametrize(
    "options, message",
    [
        ({"cell_size": 0}, "cell_size is 0"),
        ({"point_cloud_range": [0, 0, 40, 40]}, "must be 6 finite numbers"),
        ({"dataset.images": dict(size=(8, 8))}, "a detector reads only lidar"),
        ({"class_names": []}, "needs point_cloud_range, class_names"),
        ({"point_cloud_range": [-20, -20, 1, 20, 20, 4]}, "has no box of .* in the range"),
        ({"model.middle_encoder.output_shape": [8, 8]}, "output_shape follows from"),
        ({"data.val.classes": ["post"]}, "set only class_names"),
        ({"data.train.pastes": 1}, "did you mean 'paste'"),
    ],
)
def test_a_wrong_setting_is_refused(root, options, message):
    with pytest.raises(InputError, match=message):
        _task(root, "pointpillars", **options).completed({}).model_settings()


def test_without_mmdet3d_one_line_says_how_to_install_it(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "mmdet3d", None)
    status, said = command("train", "mmvoxel::mmengine/detectors/centerpoint_custom.py")
    assert status == 1 and len(said.splitlines()) == 1
    assert said.endswith(f"run: {MMENGINE.install_mmdet3d}")
    assert MMENGINE.install_mmdet3d in (ROOT / "docs/detectors.md").read_text().splitlines()


def test_for_autoware_each_cell_takes_the_task_of_its_best_class():
    def task(heat, value):
        widths = dict(reg=2, height=1, dim=3, rot=2)
        maps = {name: torch.full((1, width, 1, 2), value) for name, width in widths.items()}
        return [{**maps, "heatmap": torch.tensor(heat)[None, :, None]}]

    outputs = [task([[1.0, 0]], 10.0), task([[0.0, -1], [0, 2]], 20.0)]
    heat, *others, velocity = autoware_maps(SimpleNamespace(norm_bbox=True), outputs)
    assert heat[0, :, 0].argmax(0).tolist() == [0, 2] and not velocity.any()
    assert all(each[0, 0, 0].abs().tolist() == [10, 20] for each in others)
