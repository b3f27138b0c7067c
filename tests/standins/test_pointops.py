"""Pointcept's pointops, against brute force."""

import importlib

import pytest
import torch

import mmvoxel
import point_references as plain
from op_case import floats
from point_references import lattice
from support import assert_close, assert_same

ENDS, CENTRE_ENDS = torch.tensor([2, 42]), torch.tensor([3, 9])  # the first sample is too small


@pytest.fixture
def pointops():
    with mmvoxel.replace_ops("pointops"):
        yield importlib.import_module("pointops")


def _nearest(xyz, centres, k):
    rows = []
    for at, centre in enumerate(centres.numpy()):
        start, end = (0, 2) if at < 3 else (2, 42)
        found = plain.nearest(plain.squared_distances(xyz[start:end].numpy(), centre), k, False)
        rows.append([row + start if row >= 0 else -1 for row in found])
    rows = torch.tensor(rows)
    return rows, (xyz[rows] - centres[:, None]).norm(dim=2).masked_fill(rows < 0, 1e5)


def test_sampling_and_searching_stay_in_their_sample(pointops, real_device):
    xyz, centres = lattice(42, 3), lattice(9, 3)
    given = [each.to(real_device) for each in (xyz, ENDS, centres, CENTRE_ENDS)]
    expected = plain.sample(xyz[:2].numpy(), 3) + [2 + x for x in plain.sample(xyz[2:].numpy(), 6)]
    assert pointops.farthest_point_sampling(*given[:2], given[3]).tolist() == expected
    (rows, distances), expected = pointops.knn_query(4, *given), _nearest(xyz, centres, 4)
    assert_same(rows, expected[0].int())
    torch.testing.assert_close(distances.cpu(), expected[1])
    assert not pointops.knn_query(1, *given[:2])[1].any()


def test_a_missing_neighbour_is_grouped_as_zeros_and_interpolated_as_the_last(
    pointops, real_device
):
    xyz, centres, feats = (
        floats(torch.float32, 42, 3),
        torch.randn(9, 3),
        floats(torch.float32, 42, 5),
    )
    rows, distances = _nearest(xyz.detach(), centres, 3)
    own = [each.to(real_device) for each in (feats, xyz, ENDS, centres, CENTRE_ENDS)]
    grouped, _ = pointops.knn_query_and_group(*own, nsample=3, with_xyz=True)
    members = torch.cat([xyz[rows] - centres[:, None], feats[rows]], 2) * (rows >= 0)[..., None]
    weights = torch.nn.functional.normalize(1 / distances, p=1, dim=1)
    carried = pointops.interpolation(own[1], own[3], own[0], own[2], own[4])
    for found, expected, inputs in (
        (grouped.cpu(), members, (feats, xyz)),
        (carried.cpu(), (feats[rows] * weights[..., None]).sum(1), (feats,)),
    ):
        gradient = torch.randn_like(expected)
        assert_close(found, expected, 1e-6)
        for pair in zip(*(torch.autograd.grad(x, inputs, gradient) for x in (found, expected))):
            assert_close(*pair)
    assert pointops.grouping(rows.to(real_device), own[0].half(), own[1]).dtype == torch.float32


def test_offsets_and_batches(pointops):
    batch = pointops.offset2batch(torch.tensor([2, 2, 3]).int())
    assert_same(batch, torch.tensor([0, 0, 2]))
    assert_same(pointops.batch2offset(batch), torch.tensor([2, 2, 3]).int())


def test_offsets_that_miss_the_last_row_are_refused(pointops, real_device, refused):
    with refused(ValueError, "must add up to the 43 rows", "do not add up"):
        pointops.knn_query(1, torch.rand(43, 3).to(real_device), ENDS.to(real_device))
