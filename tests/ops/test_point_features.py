"""Grouping, interpolation and RoI pooling, which are built on other ops."""

import math

import pytest
import torch
from torch.autograd import gradcheck

from mmvoxel import ops
from op_case import floats, indices
from support import DTYPES, assert_close, assert_same


@pytest.mark.parametrize("dtype", DTYPES)
def test_grouping_and_interpolation_index_the_features(device, dtype):
    feats, rows = floats(dtype, 9, 5).to(device), indices(-1, 9, 7, 3).to(device)
    weights = floats(dtype, 7, 3).to(device)
    grouped = torch.cat([feats, feats.new_zeros(1, 5)])[rows.long()]
    assert_same(ops.group_points(feats, rows), grouped)
    assert ops.group_points(feats[:0], rows[:0, 0]).shape == (0, 5)
    expected = (grouped.double() * weights.double()[..., None]).sum(1)
    assert_close(ops.three_interpolate(feats, rows, weights), expected, 2 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("row", [9, -2, 2**32])
def test_a_bad_row_is_refused(row):
    feats, rows = torch.ones(9, 2), torch.tensor([[0, row, 1]])
    for call in (
        lambda: ops.group_points(feats, rows),
        lambda: ops.three_interpolate(feats, rows, rows * 1.0),
    ):
        with pytest.raises(IndexError, match=f"rows holds {row:,}, but there are 9 points"):
            call()


def scene(points=400, boxes=5):
    solids = torch.randn(boxes, 7, dtype=torch.float64)
    solids[:, 3:6] = 1 + 2 * solids[:, 3:6].abs()
    solids[1:2, 0] = 99
    return torch.randn(points, 3, dtype=torch.float64), floats(torch.float64, points, 2), solids


def shares(box, point):
    """How far the point is along each side of the box, from 0 to 1."""
    turned = complex(*(point - box[:3])[:2]) * complex(math.cos(box[6]), -math.sin(box[6]))
    return torch.tensor([turned.real, turned.imag, point[2] - box[2]]) / box[3:6] + 0.5


def rows_inside(box, points):
    return [row for row, x in enumerate(points) if (shares(box, x) - 0.5).abs().max() < 0.5]


@pytest.mark.parametrize("mode, most", [("max", None), ("max", 2), ("mean", 3)])
def test_a_cell_pools_its_first_points(device, mode, most):
    (points, feats, boxes), sizes = scene(), torch.tensor([3, 1, 2])
    expected, cells = feats.new_zeros(5, 3, 1, 2, 2), {}
    for number, box in enumerate(boxes):
        for row in rows_inside(box, points):
            cells.setdefault(
                (number, *(shares(box, points[row]) * sizes).long().tolist()), []
            ).append(row)
    for cell, rows in cells.items():
        expected[cell] = feats[rows[:most]].amax(0) if mode == "max" else feats[rows[:most]].mean(0)
    given = (each.to(device) for each in (points, feats, boxes))
    assert_close(ops.roiaware_pool3d(*given, sizes, mode, most), expected)
    assert max(map(len, cells.values())) > 3


def test_a_box_repeats_its_first_points(device):
    points, feats, boxes = scene()
    found = ops.roipoint_pool3d(*(each.to(device) for each in (points, feats, boxes)), 40)
    held = [rows_inside(box, points) for box in boxes]
    assert found.is_empty.tolist() == [not rows for rows in held]
    for pooled, rows in zip(found.points, held):
        expected = (
            torch.cat([points, feats], 1)[(rows * 40)[:40]] if rows else pooled.new_zeros(40, 5)
        )
        assert_same(pooled, expected)
    assert min(filter(None, map(len, held))) < 40 < max(map(len, held))


POOLINGS = [
    lambda *given: ops.roiaware_pool3d(*given, 2, "max"),
    lambda *given: ops.roiaware_pool3d(*given, 2, "mean", 2),
    lambda *given: ops.roipoint_pool3d(*given, 4).points,
]


@pytest.mark.parametrize("pool", POOLINGS)
def test_the_gradient_goes_to_the_features(device, pool):
    points, feats, boxes = (each.to(device) for each in scene(60))
    assert gradcheck(lambda x: pool(points, x, boxes), [feats], fast_mode=True)


@pytest.mark.parametrize("pool", POOLINGS)
def test_a_batch_with_empty_samples_gives_what_each_gives(real_device, pool):
    sizes = (50, 3), (0, 2), (30, 0), (0, 0), (70, 4)
    samples = [[each.to(real_device) for each in scene(*size)] for size in sizes]
    clouds, feats, boxes = zip(*samples)
    assert_same(pool(clouds, torch.cat(feats), boxes), torch.cat([pool(*each) for each in samples]))


def test_nan_is_in_no_box_and_is_no_maximum():
    points = torch.tensor([[0, 0, math.nan], [-0.5, 0, 0], [0.5, 0, 0], [0.5, 0, 0]])
    feats = torch.tensor([[9], [math.nan], [math.nan], [-2]])
    boxes = torch.tensor([[0, 0, 0, 2, 2, 0, 0], [0, 0, 0, 2, 2, 2, math.nan]])
    assert ops.roiaware_pool3d(points, feats, boxes, (2, 1, 1)).flatten().tolist() == [0, -2, 0, 0]


@pytest.mark.parametrize(
    "changes, words",
    [
        (dict(mode="avg"), "'max' or 'mean'"),
        (dict(out_size=(2, 2)), "3 whole numbers"),
        (dict(out_size=2000), "cells are more than the limit"),
        (dict(feats=torch.ones(3, 2)), r"feats has shape \(3, 2\), but it must be \(400, any\)"),
    ],
)
def test_bad_input_is_refused(changes, words):
    with pytest.raises(ValueError, match=words):
        ops.roiaware_pool3d(
            **{**dict(zip(("points", "feats", "boxes"), scene()), out_size=2), **changes}
        )
