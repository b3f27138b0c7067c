"""torch_cluster, against brute force."""

import importlib

import numpy as np
import pytest
import torch

import mmvoxel
import point_references as plain
from mmvoxel.errors import MissingOpError
from point_references import lattice
from support import assert_same

BATCH = torch.tensor([0] * 2 + [2] * 38)  # the first sample is small, and the second is empty


@pytest.fixture
def cluster():
    with mmvoxel.replace_ops("torch_cluster"):
        yield importlib.import_module("torch_cluster")


def _pairs(x, y, batch_y, choose):
    """`choose` is given a centre's squared distances, which are infinite to other samples."""
    squares = (y[:, None] - x).square().sum(2).masked_fill(batch_y[:, None] != BATCH, np.inf)
    return [[at, int(row)] for at, own in enumerate(squares.numpy()) for row in choose(own)]


def _nearest(k):
    return lambda own: [row for row in plain.nearest(own, k, True) if row >= 0]


def _in_ball(k):
    return lambda own: np.flatnonzero(own < 0.75**2)[:k]


@pytest.mark.parametrize("columns", [2, 3])
def test_searches_give_pairs_within_each_sample(cluster, real_device, columns):
    x, y, batch_y = lattice(40, columns), lattice(6, columns), torch.tensor([0, 1, 2, 2, 2, 3])
    points, batches = ([each.to(real_device) for each in two] for two in ((x, y), (BATCH, batch_y)))
    assert cluster.knn(*points, 3, *batches).t().tolist() == _pairs(x, y, batch_y, _nearest(3))
    found = cluster.radius(*points, 0.75, *batches, max_num_neighbors=4)
    assert found.t().tolist() == _pairs(x, y, batch_y, _in_ball(4))
    assert_same(
        cluster.nearest(*points[::-1]),
        torch.cdist(y, x, 2, "donot_use_mm_for_euclid_dist").argmin(1),
    )
    assert cluster.knn(points[0][:0], points[1], 3).shape == (2, 0)


def test_a_graph_leaves_out_loops_and_flows_to_its_centres(cluster):
    x = lattice(40, 3, reach=2)
    for found, choose in (
        (cluster.knn_graph(x, 3, BATCH), _nearest(4)),
        (cluster.radius_graph(x, 0.75, BATCH, max_num_neighbors=3), _in_ball(4)),
    ):
        assert found.t().tolist() == [[b, a] for a, b in _pairs(x, x, BATCH, choose) if a != b]
    found = cluster.knn_graph(x, 3, BATCH, loop=True, flow="target_to_source")
    assert found.t().tolist() == _pairs(x, x, BATCH, _nearest(3))


def test_sampling_takes_a_share_of_each_sample_from_any_start(cluster, real_device):
    x, starts = torch.randn(40, 3), set()
    given = x.to(real_device), BATCH.to(real_device), 0.2
    in_order = cluster.fps(*given, random_start=False)
    assert in_order.tolist() == [0] + [2 + row for row in plain.sample(x[2:].numpy(), 8)]
    assert_same(cluster.fps(given[0], None, 0.2, False, ptr=[0, 2, 2, 40]), in_order.cpu())
    for _ in range(4):
        small, first, *rest = cluster.fps(*given).tolist()
        order = [first, *(row for row in range(2, 40) if row != first)]
        assert small < 2 and [first, *rest] == [order[i] for i in plain.sample(x[order].numpy(), 8)]
        starts.add(first)
    assert len(starts) > 1


def test_a_grid_numbers_its_cells_with_the_first_axis_fastest(cluster):
    pos, size = torch.tensor([[1.0, 1], [4, 1.5], [1.5, 6.9]]), torch.tensor([1.5, 2])
    assert cluster.grid_cluster(pos, size).tolist() == [0, 2, 6]
    ends = torch.zeros(2), torch.full((2,), 9.0)
    assert cluster.grid_cluster(pos, size, *ends).tolist() == [0, 2, 22]
    assert cluster.grid_cluster(pos.long(), size.long()).tolist() == [0, 3, 8]


@pytest.mark.skipif(not hasattr(torch, "set_default_device"), reason="needs torch 2.0")
def test_a_random_start_does_not_use_the_default_device(cluster):
    x = torch.rand(40, 3)
    with torch.device("meta"):
        assert len(cluster.fps(x, BATCH).unique()) == 20


def test_what_it_cannot_do_is_refused(cluster):
    x = torch.rand(40, 3)
    with pytest.raises(MissingOpError, match=r"\[6\] columns"):
        cluster.knn_graph(x.repeat(1, 2), 3)
    with pytest.raises(MissingOpError, match="cosine"):
        cluster.knn(x, x, 3, cosine=True)
    with pytest.raises(ValueError, match="not sorted"):
        cluster.fps(x, BATCH.flip(0))
    with pytest.raises(ValueError, match="must add up"):
        cluster.fps(x, BATCH, batch_size=2)
    with pytest.raises(ValueError, match="no point of y"):
        cluster.nearest(x, x[:1], BATCH, BATCH[:1])
