import itertools
import math
from functools import partial

import numpy as np
import pytest
import torch

import point_references as plain
from mmvoxel import ops
from mmvoxel._native.launch import Call
from op_case import KernelCase, OpCase, indices, needs_library
from point_references import HARD_CLOUDS, by_tree, hard_cloud, lattice
from support import DATA, DTYPES, assert_same


def ints(values, *shape):
    return torch.tensor(np.array(values, np.int32)).view(*shape)


def scene(rows):
    """Three samples, of which the second has centres and no points."""
    point_offsets, centre_offsets = (
        [0, 2 * rows, 2 * rows, 9 * rows],
        [0, rows // 3, rows // 2, rows],
    )
    points = lattice(9 * rows, 3)
    points[5::41, 1] = math.nan
    return points, ints(point_offsets, 4), lattice(rows, 3), ints(centre_offsets, 4)


def by_centre(find, points, point_offsets, centres, centre_offsets):
    """Rows of the batch, from `find(a sample's points, one centre)`."""
    for sample, (start, end) in enumerate(zip(point_offsets.tolist(), point_offsets[1:].tolist())):
        for centre in centres[centre_offsets[sample] : centre_offsets[sample + 1]].numpy():
            yield [row + start * (row >= 0) for row in find(points[start:end].numpy(), centre)]


def distances_to(points, centres, rows, cap=math.inf):
    found = [
        np.append(plain.squared_distances(points.numpy(), centre), cap)[own]
        for centre, own in zip(centres.numpy(), rows.numpy())
    ]
    return torch.tensor(np.float32(found)).view(rows.shape)


class PointCase(OpCase):
    dtypes = DTYPES[:1]


class TestFurthestPoints(PointCase):
    op = "furthest_points"

    def arguments(self, rows, dtype):
        points, offsets, _, _ = scene(rows)
        yield points, offsets, ints([0, 5, 7, 20], 4), 20, math.inf
        yield points, offsets, ints([0, 0, 1, 9], 4), 9, 0.5

    def reference(self, points, offsets, pick_offsets, pick_count, cap):
        spans = zip(offsets.tolist(), offsets[1:].tolist(), pick_offsets.diff().tolist())
        found = [
            row + start * (row >= 0)
            for start, end, picks in spans
            for row in plain.sample(points[start:end].numpy(), picks, cap)
        ]
        return ints(found, pick_count)


class TestFurthestByMatrix(PointCase):
    op = "furthest_by_matrix"

    def arguments(self, rows, dtype):
        for samples, count in (rows // 4, 6), (2, 7 * rows):
            matrices = lattice(samples, count, count, reach=9) + 1.5
            matrices[:, :, 3::11] = math.nan if count == 6 else -0.0
            yield matrices, 8, 3.0

    def reference(self, matrices, picks, cap):
        count = matrices.shape[1]
        found = [
            plain.furthest(count, x.__getitem__, [1] * count, picks, cap) for x in matrices.numpy()
        ]
        return ints(found, len(matrices), picks)


class TestNearestPoints(PointCase):
    op = "nearest_points"

    def arguments(self, rows, dtype):
        for k, stable, cap in (
            (3, True, math.inf),
            (5, False, 0.5),
            (20, False, 9.0),
            (40, True, 1.0),
        ):
            yield *scene(rows), k, stable, cap

    def reference(self, *arguments):
        *batch, k, stable, cap = arguments
        found = by_centre(
            lambda *x: plain.nearest(plain.squared_distances(*x), k, stable, cap), *batch
        )
        rows = ints(list(found), len(batch[2]), k)
        return rows, distances_to(batch[0], batch[2], rows, cap)


class TestPointsWithin(PointCase):
    op = "points_within"

    def arguments(self, rows, dtype):
        yield *scene(rows), 4, 0, 0.75, 0.5, [0, 0, 0]
        yield *scene(rows), 40, 1, 1.0, 0.0, [0, 0, 0]
        yield *scene(rows), 70, 0, 1.25, 0.0, [0, 0, 0]
        yield *scene(rows), 30, 2, 0.5, 0.0, [0, 0, 0]
        yield *scene(rows), 24, 1, 0.75, 0.0, [2, 3, 4]
        yield *scene(rows), 8, 2, 0.5, 0.0, [2, 2, 2]

    def reference(self, *arguments):
        *batch, k, region, radius, min_radius, cells = arguments

        def find(points, centre):
            rows = plain.within(points, centre, region, radius, min_radius)
            if not cells[0]:
                return plain.padded(rows, k)
            own = plain.cells_of(points[rows] - centre, radius, cells)
            return [min(rows[own == cell], default=-1) for cell in range(k)]

        return ints(list(by_centre(find, *batch)), len(batch[2]), k)


class TreeCase(KernelCase):
    """The calls of an op's record, which are so small that CUDA would scan."""

    dtypes = DTYPES[:1]

    def arguments(self, rows, dtype):
        return self.of().arguments(rows, dtype)

    def reference(self, *arguments):
        return self.of().reference(*arguments)

    def call(self, *arguments):
        with by_tree():
            return self.of().call(*arguments)


class TestFurthestPointsByTree(TreeCase):
    of = TestFurthestPoints


class TestNearestPointsByTree(TreeCase):
    of = TestNearestPoints


class TestPointsWithinByTree(TreeCase):
    of = TestPointsWithin


class TestVoxelQuery(PointCase):
    op = "voxel_query"

    def arguments(self, rows, dtype):
        table, cells = indices(-rows, rows + 3, 2, 3, 4, 5), indices(-1, 5, rows, 4)
        cells[:, 0] = indices(-1, 3, rows)
        yield lattice(rows, 3), lattice(rows, 3), cells, table, 3, 1.25, [1, 2, 3]

    def reference(self, points, centres, cells, table, k, radius, reach):
        found = []
        for centre, (sample, *cell) in zip(centres.numpy(), cells.tolist()):
            near = set(plain.within(points.numpy(), centre, 1, radius))
            spans = (
                range(max(at - by, 0), min(at + by + 1, size))
                for at, by, size in zip(cell, reach, table.shape[1:])
            )
            around = itertools.product([sample] * (0 <= sample < len(table)), *spans)
            found.append(plain.padded([int(table[x]) for x in around if int(table[x]) in near], k))
        return ints(found, len(centres), k)


class TestNearestListed(PointCase):
    op = "nearest_listed"

    def arguments(self, rows, dtype):
        spans = torch.stack([indices(-2, 2 * rows, rows), indices(0, 9, rows)], 1)
        yield lattice(rows, 3), lattice(rows, 2, 3), indices(-1, rows + 2, 2 * rows), spans

    def reference(self, points, spots, lists, spans):
        found = []
        for group, (start, length) in zip(spots.numpy(), spans.tolist()):
            own = [
                x
                for x in lists[max(start, 0) : max(start + length, 0)].tolist()
                if 0 <= x < len(points)
            ]
            for spot in group:
                places = plain.nearest(plain.squared_distances(points.numpy()[own], spot), 3, True)
                found.append([[*own, -1][place] for place in places])
        rows = ints(found, len(found), 3)
        return rows.view(spots.shape), distances_to(points, spots.view(-1, 3), rows).view(
            spots.shape
        )


def _check_every_search(points, centres, radius, picks, device):
    given, own = (points.to(device), centres.to(device)), points.numpy()

    def both_ways(search):
        with by_tree(False):
            scanned = search()
        with by_tree():
            assert_same(search(), scanned)
        return scanned

    found = both_ways(lambda: ops.furthest_point_sample(given[0], picks))
    assert found.tolist() == plain.sample(own, picks)
    for k, inner in (32, 0), (100, radius / 2):
        expected = [
            plain.padded(plain.within(own, x, 0, radius, inner), k) for x in centres.numpy()
        ]
        assert both_ways(partial(ops.ball_query, *given, radius, k, inner)).tolist() == expected
    for k, stable in (3, True), (16, False), (40, False):
        found = both_ways(partial(ops.knn, *given, k, stable))
        distances = (plain.squared_distances(own, each) for each in centres.numpy())
        assert found.rows.tolist() == [plain.nearest(each, k, stable) for each in distances]
        assert_same(found.squared_distances, distances_to(points, centres, found.rows.cpu()))


@pytest.mark.parametrize("kind", HARD_CLOUDS)
@pytest.mark.parametrize("count", [16, 257, 4200])
def test_every_search_gives_brute_forces_rows(device, kind, count):
    points = hard_cloud(kind, count)
    _check_every_search(points, torch.cat([points[:6], hard_cloud(kind, 6)]), 0.75, 40, device)


@pytest.mark.needs("data")
def test_also_on_a_real_sweep(device):
    points = torch.from_numpy(np.fromfile(DATA / "kitti/000000.bin", np.float32)).view(-1, 4)[:, :3]
    _check_every_search(points, points[::20000], 0.8, 30, device)


@pytest.mark.parametrize("k", [2, 7, 16, 140])
def test_centres_whose_ties_are_broken_together_each_get_mmcvs_order(device, threads, k):
    threads(3)
    in_order = torch.cartesian_prod(*[torch.arange(17.0)] * 3)
    clouds = [hard_cloud("repeats", 5000), in_order[:9], in_order]
    centres = [clouds[0][:25].repeat(2, 1)[:40] / 4, in_order[:3], in_order[-900::40]]
    with by_tree():
        found = ops.knn(*([x.to(device) for x in each] for each in (clouds, centres)), k)
    batch = torch.cat(clouds), ints([0, 5000, 5009, 9922], 4), torch.cat(centres), [0, 40, 43, 66]
    expected = by_centre(lambda *x: plain.nearest(plain.squared_distances(*x), k, False), *batch)
    assert found.rows.tolist() == list(expected)


def test_a_million_points_with_repeats_are_not_passed_over_for_each_tie():
    """That would be 10^11 distances."""
    points = hard_cloud("repeats", 10**6)
    found = ops.knn(points, points[:100_000], 2).rows[:2]
    distances = (plain.squared_distances(points.numpy(), each) for each in points[:2].numpy())
    assert found.tolist() == [plain.nearest(each, 2, False) for each in distances]


def test_a_scan_samples_more_points_than_its_registers_hold(device):
    points = hard_cloud("spoiled", 13000).clamp(-2, 2).round()
    points[12000:] *= 3
    assert ops.furthest_point_sample(points.to(device), 20).tolist() == plain.sample(
        points.numpy(), 20
    )


def test_a_scan_for_very_many_centres_gives_each_a_thread(gpu):
    clouds = [lattice(2, 3), hard_cloud("spoiled", 60)], [lattice(9, 3), lattice(2**15, 3)]
    on_gpu = ([cloud.cuda() for cloud in each] for each in clouds)
    assert_same(ops.three_nn(*on_gpu), ops.three_nn(*clouds))


@pytest.mark.parametrize(
    "samples, points, centres, scans",
    [
        (8, 16384, 4096, True),
        (1, 120_000, 2048, True),
        (1, 500, 10**6, True),
        (1, 16384, 10**5, False),
        (1, 10**6, 1, False),
    ],
)
def test_only_a_large_search_builds_a_tree(fake_gpu, samples, points, centres, scans):
    sizes = points, centres
    xyz, at = (torch.empty(samples * size, 3, device="cuda") for size in sizes)
    offsets = [(torch.arange(samples + 1) * size).int().cuda() for size in sizes]
    fake_gpu.reset()
    with torch.cuda.graph(None):
        TestNearestPoints().call(xyz, offsets[0], at, offsets[1], 3, False, math.inf)
    assert (fake_gpu.launches == 1) == scans


def test_mmcvs_heap_orders_six_equal_points_so():
    assert ops.knn(torch.ones(6, 3), torch.ones(1, 3), 4).rows.tolist() == [[2, 3, 1, 0]]


def test_a_cloud_of_one_repeated_point_is_not_searched_in_full():
    """That would be 10^12 distances, and the test would never end."""
    points = torch.ones(1, 3).expand(10**6, 3)
    assert not ops.furthest_point_sample(points, 10**6).any()
    assert (ops.ball_query(points, points, 1, 2) == torch.arange(2)).all()
    assert (ops.ball_query(points, points + 0.1, 1, 2, min_radius=0.5) == -1).all()
    assert (ops.knn(points, points, 2).rows == torch.tensor([1, 0])).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_batch_gives_what_each_sample_gives(device, dtype):
    clouds = [torch.randn(count, 5).to(device, dtype) for count in (300, 0, 2, 40)]
    centres = [torch.randn(count, 3).to(device, dtype) for count in (9, 2, 3, 0)]
    for search in (
        lambda points, centres: ops.furthest_point_sample(points, 5),
        lambda points, centres: ops.ball_query(points, centres, 1, 4),
        lambda points, centres: ops.three_nn(points, centres).rows,
    ):
        alone = zip(map(search, clouds, centres), (0, 300, 300, 302))
        assert_same(
            search(clouds, centres), torch.cat([x + start * (x >= 0).int() for x, start in alone])
        )


def test_float64_points_far_from_the_origin_keep_their_detail():
    points = lattice(500, 3, reach=40).double() / 16
    far = points + points.new_tensor([512000, 4096000, 0])
    assert_same(ops.furthest_point_sample(far, 99), ops.furthest_point_sample(points, 99))
    assert_same(ops.knn(far, far[:9], 5), ops.knn(points, points[:9], 5))


@pytest.mark.parametrize("has_tree", [False, True])
def test_offsets_that_break_the_contract_are_refused_and_held_within_the_rows(
    device, has_tree, monkeypatch
):
    if device == "cuda":
        pytest.skip("a failed assertion would end this process's use of the GPU")
    run = Call.run

    def refused(call):
        with pytest.raises(IndexError, match="do not add up"):
            run(call)

    monkeypatch.setattr(Call, "run", refused)
    points, offsets = torch.randn(300, 3, device=device), ints([7, 999, -5, 40], 4).to(device)
    batch = points, offsets, points.round(), offsets
    with by_tree(has_tree):
        rows = TestPointsWithin().call(*batch, 4, 0, 9.0, 0.0, [0, 0, 0])
        rows = torch.cat([rows, TestNearestPoints().call(*batch[2:] * 2, 4, False, 9.0)[0]])
        picks = TestFurthestPoints().call(points, offsets, offsets, 20, math.inf)
    assert rows.min() >= -1 and rows.max() < 300 and len(set(picks.tolist())) == 20


@by_tree()
def test_no_search_waits_for_the_gpu(fake_gpu):
    points, offsets = torch.randn(300, 3).cuda(), ints([0, 300], 2).cuda()
    fake_gpu.reset()
    TestFurthestPoints().call(points, offsets, offsets, 300, math.inf)
    TestNearestPoints().call(points, offsets, points, offsets, 9, False, math.inf)
    TestPointsWithin().call(points, offsets, points, offsets, 4, 0, 1.0, 0.0, [0, 0, 0])
    assert fake_gpu.launches and not fake_gpu.waits


@needs_library
def test_an_exported_set_abstraction_takes_other_sizes():
    class Abstraction(torch.nn.Module):
        def forward(self, points):
            centres = ops.group_points(points, ops.furthest_point_sample(points, 6))
            return ops.group_points(points, ops.ball_query(points, centres, 1.0, 4))

    shapes, other = [{0: torch.export.Dim.AUTO}], torch.randn(50, 4)
    program = torch.export.export(Abstraction(), (torch.randn(20, 4),), dynamic_shapes=shapes)
    assert_same(program.module()(other), Abstraction()(other))


CLOUD = torch.ones(4, 3)


@pytest.mark.parametrize(
    "search, arguments, words",
    [
        (ops.furthest_point_sample, (CLOUD[None], 2), "pass a batch as a list"),
        (ops.furthest_point_sample, ([CLOUD] * 2, [1]), r"count is \[1\], but it must be 2 whole"),
        (ops.furthest_point_sample, ([CLOUD] * 2, 2**30), "more than the limit"),
        (ops.ball_query, (CLOUD, CLOUD, math.nan, 2), "radius is nan"),
        (ops.ball_query, (CLOUD, CLOUD, 1, 2, 1), "min_radius is 1"),
        (ops.ball_query, (CLOUD, CLOUD, 1, 0), "k is 0"),
        (ops.knn, (CLOUD, CLOUD, 2**29), "neighbours are more than the limit"),
        (ops.knn, ([CLOUD], CLOUD, 1), "centres is not a list"),
        (ops.three_nn, (CLOUD, CLOUD[:, :2]), r"centres has shape \(4, 2\)"),
    ],
)
def test_bad_input_is_refused(search, arguments, words):
    with pytest.raises(ValueError, match=words):
        search(*arguments)
