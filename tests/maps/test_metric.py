import numpy as np
import pytest
from shapely.geometry import LineString

from mmvoxel.data.polylines import Polylines, resample
from mmvoxel.maps.metric import FAR, chamfer_ap, chamfer_distances


def line(y, start=0, end=10, *z):
    return np.array([[start, y, *z], [end, y, *z]], dtype=float)


def one_class(lines, scores=None):
    return Polylines(lines, np.zeros(len(lines), int), scores and np.array(scores))


def ap(truths, predicted, scores=(1.0,), dims=2):
    return chamfer_ap([one_class(predicted, scores)], [one_class(truths)], ["a"], dims).ap[0]


def test_a_prediction_competes_only_for_its_nearest_truth():
    truths = [line(0), line(1), line(10)]
    predicted = [line(0.2), line(0.4), line(20), line(1.75), line(10, 0, 5)]
    distances = chamfer_distances(resample(predicted, 100), resample(truths, 100), 1.5)
    assert distances.min(1) == pytest.approx([0.2, 0.4, 100, 0.75, 0.643939], abs=1e-6)
    found = ap(truths, predicted, [0.9, 0.8, 0.7, 0.6, 0.5])
    assert found == pytest.approx([0.333333, 0.733333, 0.733333], abs=1e-6)


def test_lines_whose_bands_do_not_meet_never_match():
    assert ap([line(0, 0, 1)], [line(0, 1.1, 2.1)]).tolist() == [0, 0, 0]
    assert ap([line(0, -0.2, 0.2)], [line(0, 0, 0)]).tolist() == [0, 0, 0]


@pytest.mark.parametrize("dims, expected", [(3, [0, 1, 1]), (2, [1, 1, 1])])
def test_height_counts_only_in_3d(dims, expected):
    assert ap([line(0, 0, 10, 0)], [line(0, 0, 10, 0.7)], dims=dims).tolist() == expected


def test_a_class_without_truths_counts_as_zero_and_the_table_ends_with_the_mean():
    scores = chamfer_ap([one_class([line(0)], [0.5])], [one_class([line(0)])], ["a", "b"])
    assert scores.table().endswith("\nmAP: 0.5000")
    assert (scores.as_dict()["a_AP"], scores.as_dict()["b_AP_thr_1.5"]) == (1, 0)


@pytest.mark.parametrize("seed", range(4))
def test_the_shortcuts_change_no_distance(seed):
    rng = np.random.default_rng(seed)
    lines = [
        rng.uniform(-2, 2, 2) + rng.normal(0, rng.choice([0.1, 0.5, 2]), (count, 2)).cumsum(0)
        for count in rng.integers(2, 7, 40)
    ]
    ours, theirs = np.split(resample(lines, 100), 2)
    expected = np.full((20, 20), FAR)
    bands = [LineString(x).buffer(2, cap_style=2, join_style=2) for x in (*ours, *theirs)]
    for row, column in np.ndindex(20, 20):
        pairs = np.linalg.norm(ours[row][:, None] - theirs[column], axis=2)
        distance = (pairs.min(0).mean() + pairs.min(1).mean()) / 2
        if distance <= 1.5 and bands[row].intersects(bands[20 + column]):
            expected[row, column] = distance
    assert 5 < (expected < FAR).sum() < 395
    np.testing.assert_allclose(chamfer_distances(ours, theirs, 1.5), expected)
