"""The records of the rules that PointNet++'s copies add to sampling and to ball query."""

import numpy as np
import torch

import point_references as plain
from mmvoxel.standins.extensions import point_search, pointnet2
from op_case import KernelCase
from point_references import by_tree, lattice
from support import DTYPES


def _by_a_block(points, picks, threads, weights=1, skips_origin=False):
    """Each thread keeps the first best of its own points, and halves of the block then compete."""
    nearest, found = np.full(len(points), 1e10, np.float32), [0]
    if skips_origin:
        nearest[plain.squared_distances(points, [0, 0, 0]) <= 1e-3] = -1
    while len(points) and len(found) < picks:
        nearest = np.fmin(nearest, weights * plain.squared_distances(points, points[found[-1]]))
        table = np.pad(nearest, (0, -len(points) % threads), constant_values=-1)
        table = table.reshape(-1, threads)
        best, rows = table.max(0), table.argmax(0) * threads + np.arange(threads)
        while len(best) > 1:
            (left, right), rows = np.split(best, 2), np.split(rows, 2)
            best, rows = np.fmax(left, right), np.where(right > left, rows[1], rows[0])
        found.append(rows[0])
    return plain.padded(found, picks, 0)


class TestPointnet2Sampling(KernelCase):
    dtypes = DTYPES[:1]

    def arguments(self, rows, dtype):
        """The first cloud starts near the origin, the next runs out, and the last is all there."""
        points = lattice(3, 50 * rows, 3, reach=2) + 0.01
        points[0, :1], points[1], points[2] = 0.01, points[1].sign().clamp(min=0), 0
        yield points, 20, False
        yield points, 20, True
        yield lattice(1, 240 * rows, 3, reach=1), 9, False  # more than the registers hold

    def call(self, points, picks, has_tree):
        with by_tree(has_tree):
            return pointnet2.furthest_point_sampling(points, picks)

    def reference(self, points, picks, _):
        return torch.tensor(np.int32([_by_a_block(x, picks, 512, 1, True) for x in points.numpy()]))

    def test_the_clouds_tell_both_rules_from_mmcvs(self):
        points, picks, _ = self.calls(45)[0]
        found = self.call(points, picks, True).tolist()
        for rules in (1024, 1, True), (512, 1, False):
            assert found != [_by_a_block(each, picks, *rules) for each in points.numpy()]


class TestWeightedSampling(KernelCase):
    dtypes = DTYPES[:1]

    def arguments(self, rows, dtype):
        yield lattice(2, 30 * rows, 3), lattice(2, 30 * rows).abs() + 0.1, 25

    def call(self, points, weights, picks):
        idx = points.new_full((2, picks), -7, dtype=torch.int32)
        point_search.sample_by_weights(points, weights, weights, idx)
        return idx

    def reference(self, points, weights, picks):
        samples = zip(points.numpy(), weights.numpy())
        return torch.tensor(np.int32([_by_a_block(x, picks, 1024, w) for x, w in samples]))


class TestDilatedBall(KernelCase):
    dtypes = DTYPES[:1]

    def arguments(self, rows, dtype):
        for inner, k, has_tree in (0, 6, False), (0, 40, True), (0.3, 6, True), (0, 1, False):
            yield lattice(2, 9, 3, reach=2), lattice(2, 2 * rows, 3, reach=1), inner, k, has_tree

    def call(self, centres, points, inner, k, has_tree):
        idx = points.new_full((2, 9, k), -7, dtype=torch.int32)
        with by_tree(has_tree):
            point_search.ball_query_dilated(centres, points, idx, 0.5, inner)
        return idx

    def reference(self, centres, points, inner, k, _):
        def ball(cloud, centre):
            squares = plain.squared_distances(cloud, centre)
            in_shell = (squares >= inner**2) & (squares < 0.25)
            rows = sorted([*np.flatnonzero(squares == 0), *np.flatnonzero(in_shell)])
            return plain.padded(rows, k, rows[0] if rows else 0)

        samples = zip(points.numpy(), centres.numpy())
        return torch.tensor(np.int32([[ball(x, centre) for centre in own] for x, own in samples]))
