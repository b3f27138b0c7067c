import math

import numpy as np
import pytest
import torch

from mmvoxel.data.polylines import Polylines
from mmvoxel.maps.head import HeadOutputs, MapHead
from mmvoxel.maps.losses import LossConfig, QueryGroup, match, polyline_losses
from mmvoxel.maps.targets import draw_mask, make_targets

BOX = [0, 0, 0, 10, 10, 1]
OPEN = np.array([[1.0, 1], [9, 1]])
RING = np.array([[2.0, 2], [6, 2], [6, 6], [2, 6], [2, 2]])
TRUTH = Polylines([OPEN, RING], np.array([0, 1]))


def _losses(*lines):
    points = torch.tensor(np.array(lines) / 10).float()[None, None]
    outputs = HeadOutputs(torch.zeros(1, 1, len(lines), 2), points)
    targets, extent = [make_targets(TRUTH, BOX, 5, 2, [])], torch.tensor([10.0, 10])
    return polyline_losses(outputs, targets, extent, LossConfig(), [QueryGroup(slice(None))])[0]


def test_a_line_is_walked_both_ways_and_a_ring_from_each_corner():
    orderings = 10 * make_targets(TRUTH, BOX, 5, 2, []).orderings.numpy()
    assert {tuple(walk[:, 0].round()) for walk in orderings[0]} == {
        (1, 3, 5, 7, 9),
        (9, 7, 5, 3, 1),
    }
    for start, walk in enumerate(orderings[1]):
        np.testing.assert_allclose(walk[:4], np.roll(RING[:4], -start, 0), 1e-6)
    directed = make_targets(TRUTH, BOX, 5, 2, [0]).orderings[0]
    assert (directed[:, 0, 0] == 0.1).all()


def test_any_equivalent_ordering_costs_nothing_and_a_reversed_ring_does():
    backwards, turned = np.linspace(OPEN[1], OPEN[0], 5), RING[[2, 3, 0, 1, 2]]
    losses = _losses(turned, RING * 0, backwards)
    assert float(losses["loss_pts"] + losses["loss_dir"]) == pytest.approx(0, abs=1e-5)
    # At a logit of 0, two right answers and four wrong ones, over two matches.
    focal = 0.25 * math.log(2) * (2 * 0.25 + 4 * 0.75)
    assert float(losses["loss_cls"]) == pytest.approx(2 * focal / 2)
    losses = _losses(RING[::-1], backwards)
    assert float(losses["loss_pts"]) == pytest.approx(5 * 1.6 / 2)


def test_the_one_to_many_group_matches_each_truth_several_times():
    outputs = HeadOutputs(torch.randn(2, 1, 9, 2), torch.rand(2, 1, 9, 5, 2))
    groups = [QueryGroup(slice(2)), QueryGroup(slice(2, None), repeats=3)]
    first, extra = match(outputs, [make_targets(TRUTH, BOX, 5, 2, [])], LossConfig(), groups)
    assert sorted(first.queries.tolist()) == [0, 1, 2, 3]
    assert extra.labels.bincount().tolist() == [6, 6]
    assert len(set(extra.queries.tolist()) & set(range(2 * 7))) == 12


def test_the_extra_queries_do_not_change_the_predicting_ones():
    head = MapHead(3, instances=4, extra_instances=6, points=5, width=16, layers=2, dropout=0)
    bev = torch.randn(2, 16, 6, 7)
    training, predicting = head.train()(bev), head.eval()(bev)
    assert (training.logits.shape[2], predicting.logits.shape[2]) == (10, 4)
    assert torch.allclose(training.logits[:, :, :4], predicting.logits, atol=1e-5)


def test_the_mask_has_rows_of_y_in_an_asymmetric_range():
    mask = draw_mask(Polylines([OPEN], np.array([1])), [0, -4, 0, 20, 6, 1], (10, 20), 2, 1)
    assert mask.nonzero().tolist() == [[1, 5, column] for column in range(1, 10)]
