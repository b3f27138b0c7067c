"""The records of the kernels behind the BEV pools, grouping, focal loss and torch_scatter."""

import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from mmvoxel._native.arguments import wide_dtype
from mmvoxel.ops import extremes  # noqa: F401
from mmvoxel.ops.rows import add_to_rows
from mmvoxel.standins.extensions import bev_pool, focal_loss, group_ranks, grouping, voxel_pooling
from op_case import KernelCase, OpCase, check_passes, floats, indices
from support import assert_close, assert_same


def _values(dtype, *shape):
    return floats(dtype, *shape, gradient=False)


class TestCellRows(OpCase):
    op = "cell_rows"
    dtypes = (torch.float32,)

    def arguments(self, rows, dtype):
        yield indices(-1, 5, rows, 3), [4, 3, 5], [1, 4, 12]
        yield indices(-1, 4, rows, 4), [3, 2, 3, 3], [18, 9, 1, 3]
        yield indices(-1, 3, rows, 4).long() ** 41, [2, 2, 2, 2], [8, 4, 1, 2]

    def reference(self, cells, sizes, steps):
        def row(cell):
            is_inside = all(0 <= x < size for x, size in zip(cell, sizes))
            return sum(x * step for x, step in zip(cell, steps)) if is_inside else -1

        return torch.tensor([*map(row, cells.tolist())], dtype=torch.int32)


class TestPillars(KernelCase):
    dtypes = (torch.float32,)

    def arguments(self, rows, dtype):
        yield [indices(-1, 4, 2, rows, 3)]

    def call(self, xyz):
        memo = torch.empty_like(xyz)
        return voxel_pooling._pillars(xyz, xyz.new_empty(2, 2, 3, 1), 1, memo), memo

    def reference(self, xyz):
        x, y, z = xyz.unbind(2)
        samples = torch.arange(2).int()[:, None].expand_as(x)
        is_outside = (xyz < 0).any(2) | (x > 2) | (y > 1) | (z > 0)
        memo = torch.stack([samples, y, x], 2).masked_fill(is_outside[..., None], -1)
        return (samples * 6 + y * 3 + x).masked_fill(is_outside, -1).flatten(), memo


class TestSumIntervals(KernelCase):
    """Interval i has i % 4 entries, and writes row i + 1."""

    def arguments(self, rows, dtype):
        lengths = torch.arange(rows) % 4
        owners, count = torch.repeat_interleave(lengths) + 1, int(lengths.sum())
        lists = lengths, lengths.cumsum(0) - lengths, owners, torch.randperm(count)
        for channels, takes_maximum in ((80, False), (99, False), (3, True)):
            values, others = _values(dtype, 7, channels), _values(dtype, rows + 1, channels)
            weights, inputs = _values(wide_dtype(dtype), count), indices(0, 7, count)
            yield values, others, weights, inputs, *(x.int() for x in lists), takes_maximum

    def call(self, values, others, weights, inputs, lengths, starts, owners, taps, takes_maximum):
        out, products = torch.zeros_like(others), torch.zeros_like(weights)
        given = dict(input_rows=inputs, output_rows=owners, weights=weights, weight_rows=taps)
        bev_pool.sum_intervals(
            values, out, lengths, starts, (others, products), takes_maximum=takes_maximum, **given
        )
        return out, products

    def reference(self, values, others, weights, inputs, _, __, owners, taps, takes_maximum):
        out, products = torch.zeros_like(others).double(), torch.zeros_like(weights)
        for row, owner, tap in zip(values.double()[inputs.long()], owners.tolist(), taps.tolist()):
            out[owner] = out[owner].max(row) if takes_maximum else out[owner] + weights[tap] * row
            products[tap] = row @ others[owner].double()
        return out.to(values.dtype), products


def _picks(feats, index, weights, counts=None):
    """(groups, members, samples, points): how much of each point each member takes."""
    matrix = torch.zeros(*index.shape[:2], len(feats), feats.shape[2], dtype=torch.float64)
    for group, member, tap in itertools.product(*map(range, index.shape)):
        point = int(index[group, member, tap])
        first, size = (0, feats.shape[2]) if counts is None else [(0, 4), (4, 2)][group > 0]
        if point < size:
            weight = 1 if weights is None else weights[group, member, tap]
            matrix[group, member, group if counts is None else 0, first + point] += weight
    return matrix


class TestGroup(KernelCase):
    def arguments(self, rows, dtype):
        for taps, weights in ((1, None), (3, _values(wide_dtype(dtype), 2, rows, 3))):
            yield (
                _values(dtype, 2, 5, rows),
                _values(dtype, 2, 5, 6),
                indices(0, 6, 2, rows, taps),
                weights,
                None,
            )
        counts = torch.tensor([[4, 0, 2], [1, 0, rows]]).int()
        stacked = _values(dtype, 6, 18).t()[None]
        yield _values(dtype, rows + 1, 18, 2), stacked, indices(0, 5, rows + 1, 2, 1), None, counts

    def _parts(self, counts):
        return {} if counts is None else dict(point_counts=counts[0], group_counts=counts[1])

    def call(self, grouped, feats, index, weights, counts):
        out = torch.empty_like(grouped)
        grouping.gather(feats, index, weights, out, **self._parts(counts))
        return out

    def reference(self, grouped, feats, *picks):
        return torch.einsum("gmsp,scp->gcm", _picks(feats, *picks), feats.double()).to(feats.dtype)


class TestUngroup(TestGroup):
    def call(self, grouped, feats, index, weights, counts):
        out = torch.zeros_like(feats)
        grouping.scatter(grouped, index, weights, out, **self._parts(counts))
        return out

    def reference(self, grouped, feats, *picks):
        sums = torch.einsum("gmsp,gcm->scp", _picks(feats, *picks), grouped.double())
        return sums.to(feats.dtype)

    def test_it_is_the_gradient_of_grouping(self, device):
        for grouped, feats, *rest in self.calls(9, torch.float64):
            grouped, *rest = (x if x is None else x.to(device) for x in (grouped, *rest))
            check_passes(
                lambda x, given=grouped, rest=rest: TestGroup().call(given, x, *rest),
                lambda gradient, x, rest=rest: self.call(gradient, x, *rest),
                feats.to(device).requires_grad_(),
            )

    def test_the_deterministic_switch_makes_a_gpus_sums_repeat(self, gpu, deterministic):
        for arguments in self.calls(45):
            given = [x if x is None else x.cuda() for x in arguments]
            assert_same(self.call(*given), self.call(*given))
            self.check(self.call(*given), arguments)


def test_adding_to_rows_with_atomics(gpu):
    values, index, weights = torch.randn(50, 5), indices(-1, 8, 5, 2, 10), torch.rand(5, 2, 10)
    found, expected = torch.zeros(7, 5).cuda(), torch.zeros(7, 5)
    add_to_rows(found, values.cuda(), index.cuda(), weights.cuda())
    add_to_rows(expected, values, index, weights)
    assert expected.all()
    assert_close(found, expected)


class TestFindExtremes(OpCase):
    op = "find_extremes"

    def arguments(self, rows, dtype):
        yield floats(dtype, rows, 7, 3), indices(0, 4, rows, 7, 3).long(), 4, False
        yield floats(dtype, 1, rows, 9), indices(0, 5, 1, rows, 1).expand(1, rows, 9), 6, True

    def reference(self, values, index, groups, least):
        found = values.new_zeros(len(values), groups, values.shape[2])
        winners = torch.full(found.shape, values.shape[1])
        best, sign, scores, index = {}, -1 if least else 1, values.tolist(), index.tolist()
        for outer, place, inner in itertools.product(*map(range, values.shape)):
            at, value = (outer, index[outer][place][inner], inner), scores[outer][place][inner]
            if sign * value > best.get(at, -math.inf):
                best[at], found[at], winners[at] = sign * value, value, place
        return found, winners

    def test_the_first_of_equals_wins_and_nan_never_does(self, device, threads):
        threads(3)
        choices = torch.tensor([math.nan, -math.inf, -1, 0, 1])
        index = indices(0, 90, 1, 300, 1).expand(1, 300, 8)
        arguments = [choices[torch.randint(5, index.shape)], index, 90, False]
        self.check(self.call(arguments[0].to(device), index.to(device), 90, False), arguments)


def _log_sigmoid(x):
    return -F.softplus(-x, threshold=700)  # old torch's logsigmoid rounds a small one away


def _focal_losses(logits, targets, weights, is_softmax):
    is_target = targets[:, None] == torch.arange(logits.shape[1])
    if is_softmax:
        logarithms = (logits.log_softmax(1) * is_target).sum(1, keepdim=True)
        losses = (
            -0.3 * (targets[:, None] >= 0).double() * (1 - logarithms.exp()) ** 1.5 * logarithms
        )
    else:
        margins = torch.where(is_target, logits, -logits)
        doubts = (1.5 * _log_sigmoid(-margins)).exp()
        losses = -(0.7 - 0.4 * is_target.double()) * doubts * _log_sigmoid(margins)
    return losses * weights[targets.long()][:, None] if len(weights) else losses


class TestFocalLoss(KernelCase):
    def arguments(self, rows, dtype):
        for is_softmax, is_gradient, classes in itertools.product([0, 1], [0, 1], [3, 70]):
            weights = torch.rand(3 if classes == 3 else 0)
            targets = indices(0 if classes == 3 else -9, classes, rows)
            logits = torch.randn(rows, classes, dtype=torch.float64) * (2 if is_softmax else 30)
            scores = (logits.softmax(1) if is_softmax else logits).to(dtype)
            yield (
                scores,
                targets if is_gradient else targets.long(),
                weights,
                is_softmax,
                is_gradient,
            )

    def call(self, scores, targets, weights, is_softmax, is_gradient):
        out = scores.new_empty(len(scores), 1 if is_softmax > is_gradient else scores.shape[1])
        kind = dict(is_softmax=is_softmax, is_gradient=is_gradient)
        focal_loss.focal_loss(scores, targets, weights, out, 1.5, 0.3, **kind)
        return out

    def reference(self, scores, targets, weights, is_softmax, is_gradient):
        logits = scores.double()
        if is_softmax:  # rounded chances may not add up to 1, so one more class takes the rest
            logits = torch.cat([logits, (1 - logits.sum(1, keepdim=True)).clamp(min=1e-300)], 1)
            logits = logits.clamp(min=1e-300).log()
        losses = _focal_losses(logits.requires_grad_(), targets, weights, is_softmax)
        if is_gradient:
            losses = torch.autograd.grad(losses.sum(), logits)[0][:, : scores.shape[1]].nan_to_num()
        return losses.detach().to(scores.dtype)

    @pytest.mark.parametrize("is_softmax", [False, True])
    def test_the_gradient_is_that_of_the_sum(self, device, is_softmax):
        given = indices(-1, 4, 9).to(device), torch.ones(0, device=device), is_softmax

        def run(logits, is_gradient):
            return self.call(logits.softmax(1) if is_softmax else logits, *given, is_gradient)

        check_passes(
            lambda logits: run(logits, False).sum(),
            lambda gradient, logits: gradient * run(logits, True),
            torch.randn(9, 4, dtype=torch.float64, device=device, requires_grad=True),
        )

    def test_a_small_loss_keeps_its_digits(self, device):
        logits, targets = torch.linspace(-30, 30, 61)[:, None], torch.zeros(61).long()
        found = self.call(logits.to(device), targets.to(device), torch.ones(0), False, False)
        expected = _focal_losses(logits.double(), targets, [], False)
        assert_close(found.cpu() / expected, torch.ones_like(expected), 1e-5)


class TestRanks(KernelCase):
    dtypes = (torch.float32,)

    def arguments(self, rows, dtype):
        yield [indices(0, 2, rows)]
        yield [indices(0, 9, rows).long() * (2**21 - 1)]

    def call(self, groups):
        ranks = torch.empty_like(groups, dtype=torch.int64)
        group_ranks.rank_within_groups(groups, ranks)
        return ranks

    def reference(self, groups):
        return (groups[:, None] == groups).tril(-1).sum(1)
