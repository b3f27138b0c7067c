"""The score of boxes, on cases worked by hand and against KITTI's and nuScenes' own code."""

import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from shapely import affinity, geometry

from mmvoxel.data.boxes import Boxes
from mmvoxel.detection.box_metric import DISTANCES, IOUS, box_ap

CLASSES = ["car", "pedestrian"]
SIZES = np.array([[4.2, 1.8, 1.6], [0.8, 0.7, 1.7]])


def cars(*xs, scores=None):
    boxes = np.reshape([[x, 0, 0, 4, 2, 1, 0] for x in xs], (-1, 7))
    return Boxes(boxes, np.zeros(len(xs), int), None if scores is None else np.array(scores))


def test_a_worked_case():
    # The IoUs are 1, none as that car is taken, and 0.6. So the precisions are 1 and 2/3.
    scores = box_ap([cars(0, 0.1, 11, scores=[0.9, 0.8, 0.7])], [cars(0, 10)], CLASSES)
    np.testing.assert_allclose(scores.ap[0, :3], [5 / 6, 5 / 6, 1 / 2])
    assert scores.table().endswith("\nmAP: 0.8333")
    assert scores.as_dict()["car_AP_iou_0.7"] == 0.5 and "pedestrian" not in str(scores.as_dict())


def test_one_box_can_score_in_full_and_none_scores_nothing():
    np.testing.assert_allclose(box_ap([cars(0, scores=[1])], [cars(0)], ["car"]).ap, 1)
    assert not box_ap([cars(scores=[])], [cars(0)], ["car"]).ap.any()
    with pytest.raises(ValueError, match="nothing to score"):
        box_ap([cars(0, scores=[1])], [cars()], ["car"])


def test_equal_scores_do_not_depend_on_the_order_of_the_frames():
    predicted, truths = [cars(0, scores=[1]), cars(0, scores=[1])], [cars(0), cars()]
    one, other = (box_ap(predicted[::step], truths[::step], ["car"]) for step in (1, -1))
    assert one.as_dict()["mAP"] == 0.5 and one.as_dict() == other.as_dict()


def random_frames(seed, frames=20):
    """Four objects of each class a frame. Each is found once or twice, and some well."""
    rng, predictions, truths = np.random.default_rng(seed), [], []
    for _ in range(frames):
        labels, places = np.arange(8) % 2, 9.0 * np.array(divmod(rng.permutation(8), 3)).T
        boxes = np.column_stack([places, rng.normal(size=8), SIZES[labels], rng.uniform(-3, 3, 8)])
        rows = np.append(np.arange(8), rng.integers(8, size=6))
        errors = rng.normal(size=(14, 7)) * rng.choice([0.03, 0.1, 0.3], (14, 1))
        errors[:, :2] *= boxes[rows, 3:4]
        errors[:, 3:6] *= 0.3
        truths.append(Boxes(boxes, labels))
        predictions.append(Boxes(boxes[rows] + errors, labels[rows], rng.random(14)))
    return predictions, truths


def _in_kittis_terms(found):
    x, y, z, length, width, height, yaw = found.boxes.T
    zeros = np.zeros(len(x))
    return {
        **dict.fromkeys(["truncated", "occluded", "alpha"], zeros),
        "name": np.array(["Car", "Pedestrian"])[found.labels],
        "bbox": np.tile([0.0, 0, 99, 99], (len(x), 1)),
        "location": np.column_stack([-y, height / 2 - z, x]),
        "dimensions": np.column_stack([length, height, width]),
        "rotation_y": -yaw - np.pi / 2,
        "score": zeros if found.scores is None else found.scores,
    }


def _shared_areas(first, second, _):
    """In place of KITTI's kernel, which needs a GPU, and of our own."""

    def shape(x, z, length, width, angle):
        box = geometry.box(x - length / 2, z - width / 2, x + length / 2, z + width / 2)
        return affinity.rotate(box, -angle, use_radians=True)

    first, second = ([shape(*row) for row in each] for each in (first, second))
    return np.array([[a.intersection(b).area for b in second] for a in first])


@pytest.mark.only_on("lite")
@pytest.mark.needs("numba")
@pytest.mark.parametrize("finds_all", [True, False])
def test_by_iou_it_is_kittis(finds_all, monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    kernel = SimpleNamespace(rotate_iou_gpu_eval=_shared_areas)
    monkeypatch.setitem(sys.modules, "kitti_code.rotate_iou", kernel)
    path = Path(find_spec("mmdet3d").origin).parent / "evaluation/functional/kitti_utils/eval.py"
    kitti = runpy.run_path(str(path), run_name="kitti_code.eval")
    predictions, truths = random_frames(0)
    if finds_all:
        scores = np.random.default_rng(1).random((len(truths), 8))
        exact = [each._replace(scores=own) for each, own in zip(truths, scores)]
        predictions = [Boxes(*map(np.concatenate, zip(*pair))) for pair in zip(predictions, exact)]
    limits = np.tile(np.reshape(IOUS, (3, 1, 1)), (1, 3, 2))
    annotations = ([*map(_in_kittis_terms, each)] for each in (truths, predictions))
    precision = kitti["eval_class"](*annotations, [0, 1], [0], 2, limits)["precision"]
    expected = kitti["get_mAP40"](precision)[:, 0] / 100
    found = box_ap(predictions, truths, CLASSES).ap[:, :3]
    print(found, expected)
    assert expected.min() > 0.02 and expected.max() < 0.95
    # KITTI's code counts a last recall that is reached only in part.
    assert ((expected - found > -1e-9) & (expected - found < (1e-9 if finds_all else 1 / 40))).all()


@pytest.mark.only_on("lite")
@pytest.mark.needs("nuscenes")
def test_by_distance_it_is_nuscenes():
    from nuscenes.eval.common.data_classes import EvalBoxes
    from nuscenes.eval.common.utils import center_distance
    from nuscenes.eval.detection.algo import accumulate, calc_ap
    from nuscenes.eval.detection.data_classes import DetectionBox

    def in_its_terms(frames):
        found = EvalBoxes()
        for token, (boxes, labels, scores) in enumerate(frames):
            scores = np.ones(len(boxes)) if scores is None else scores
            own = [
                DetectionBox(
                    *(str(token), box[:3], box[3:6], (1, 0, 0, 0)),
                    detection_name=CLASSES[label],
                    detection_score=float(score),
                )
                for box, label, score in zip(boxes, labels, scores)
            ]
            found.add_boxes(str(token), own)
        return found

    predictions, truths = random_frames(2, frames=13)
    pair = in_its_terms(truths), in_its_terms(predictions)
    expected = [
        [calc_ap(accumulate(*pair, name, center_distance, x), 0.1, 0.1) for x in DISTANCES]
        for name in CLASSES
    ]
    print(expected)
    assert np.min(expected) > 0.02 and np.max(expected) < 0.95
    np.testing.assert_allclose(box_ap(predictions, truths, CLASSES).ap[:, 3:], expected, atol=1e-12)
