"""The records of the kernels behind local neighbour lists, vector pooling and PAConv's scores."""

import math

import numpy as np
import torch

import point_references as plain
from mmvoxel.standins.extensions import assign_scores, vector_pool
from op_case import KernelCase, check_passes, floats, indices
from point_references import by_tree, lattice
from support import DTYPES, assert_same

GRID, REACH, WIDTH = (2, 3, 2), 0.5, 2
CELLS = math.prod(GRID)


def _stacks(rows):
    """Three samples, of which the second has centres and no points."""
    points, centres = lattice(9 * rows, 3), lattice(rows, 3)
    points[5::41, 1] = centres[3::11, 0] = math.nan
    counts = [[2 * rows, 0, 7 * rows], [rows // 3, rows // 5, rows - rows // 3 - rows // 5]]
    return points, torch.tensor(counts[0]).int(), centres, torch.tensor(counts[1]).int()


def _neighbours(points, counts, centres, centre_counts, is_ball):
    """Each centre's rows."""
    ends = counts.cumsum(0).tolist()
    for start, end, own in zip([0, *ends], ends, centres.split(centre_counts.tolist())):
        for centre in own.numpy():
            yield start + plain.within(points[start:end].numpy(), centre, 2 - is_ball, REACH)


class TestListWithin(KernelCase):
    dtypes = DTYPES[:1]

    def arguments(self, rows, dtype):
        for has_tree in (False, True):
            yield *_stacks(rows), 1, 5, 5 * rows, has_tree
            yield *_stacks(rows), 0, -1, 20 * rows, has_tree  # not all fit

    def call(self, *arguments):
        *stacks, is_ball, most, room, has_tree = arguments
        outputs = [stacks[1].new_full(x, -7) for x in ([room], [len(stacks[2]), 2], [1])]
        with by_tree(has_tree):
            options = dict(reach=REACH, nsample=most, neighbor_type=is_ball)
            vector_pool.list_neighbours(*stacks, *outputs, **options)
        return outputs

    def reference(self, *arguments):
        *stacks, is_ball, most, room, _ = arguments
        lists, spans, total = np.full(room, -7), [], 0
        for own in (x[: most if most > 0 else None] for x in _neighbours(*stacks, is_ball)):
            spans.append([total, len(own)])
            total += len(own)
            if total <= room:
                lists[total - len(own) : total] = own
        return [torch.tensor(np.int32(x)) for x in (lists, np.reshape(spans, (-1, 2)), [total])]


def _accepted(stacks, is_ball, most, first_only):
    """Each entry's point, centre and cell, in any order."""
    for centre, rows in enumerate(_neighbours(*stacks, is_ball)):
        cells = plain.cells_of((stacks[0][rows] - stacks[2][centre]).numpy(), REACH, GRID).tolist()
        kept = [at for at, cell in enumerate(cells) if not (first_only and cell in cells[:at])]
        yield from ((int(rows[at]), centre, cells[at]) for at in kept[: most if most > 0 else None])


def _pooled(feats, stacks, is_ball, most, first_only):
    """The sums, offsets, counts and entries."""
    points, counts, centres, centre_counts = stacks
    outputs = [
        like.new_full((len(centres), CELLS * width), -7)
        for like, width in ((feats, WIDTH), (points, 3), (counts, 1))
    ]
    room = counts.new_empty(100 * len(centres), 3)
    options = dict(zip("xyz", GRID), reach=REACH, use_xyz=True, nsample=most)
    options.update(neighbor_type=is_ball, pooling_type=first_only)
    given = points, counts, feats, centres, centre_counts
    return [*outputs, room[: vector_pool.vector_pool(*given, *outputs, room, **options)]]


class TestPoolVectors(KernelCase):
    dtypes = DTYPES[:2]

    def arguments(self, rows, dtype):
        for rules in (0, -1, 0, False), (1, 4, 1, False), (0, -1, 1, True), (1, 9, 0, True):
            yield lattice(9 * rows, 3 * WIDTH).to(dtype), *_stacks(rows), *rules

    def call(self, feats, *arguments):
        with by_tree(arguments[-1]):
            *outputs, accepted = _pooled(feats, arguments[:4], *arguments[4:-1])
        return [*outputs, torch.tensor(sorted(accepted.tolist())).int().view(-1, 3)]

    def reference(self, feats, points, counts, centres, centre_counts, *rules):
        accepted = sorted(_accepted((points, counts, centres, centre_counts), *rules[:3]))
        sums, offsets = (
            feats.new_zeros(len(centres), CELLS, WIDTH),
            torch.zeros(len(centres), CELLS, 3),
        )
        sizes = counts.new_zeros(len(centres), CELLS)
        for row, centre, cell in accepted:
            sums[centre, cell] += feats[row].view(3, WIDTH)[2 * rules[2] :].sum(0)
            offsets[centre, cell] += points[row] - centres[centre]
            sizes[centre, cell] += 1
        return sums.flatten(1), offsets.flatten(1), sizes, torch.tensor(accepted).int().view(-1, 3)


class TestShareVectors(KernelCase):
    dtypes = DTYPES[:2]

    def arguments(self, rows, dtype):
        accepted = torch.stack([indices(0, x, 3 * rows) for x in (7, rows, CELLS)], 1)
        yield (
            floats(dtype, rows, CELLS * WIDTH, gradient=False),
            indices(0, 4, rows, CELLS),
            accepted,
            7,
        )

    def call(self, gradient, counts, accepted, points):
        out = gradient.new_zeros(points, 3 * WIDTH)
        vector_pool.vector_pool_backward(gradient, counts, accepted, out)
        return out

    def reference(self, gradient, counts, accepted, points):
        out = torch.zeros(points, 3, WIDTH, dtype=torch.float64)
        for row, centre, cell in accepted.tolist():
            out[row] += gradient[centre].view(CELLS, WIDTH)[cell] / max(counts[centre, cell], 1)
        return out.flatten(1).to(gradient.dtype)

    def test_it_is_the_gradient_of_the_cells_means(self, device):
        stacks, feats = [x.to(device) for x in _stacks(9)], floats(torch.float64, 81, 3 * WIDTH)
        _, _, counts, accepted = _pooled(feats.to(device), stacks, 0, -1, 0)
        assert counts.max() > 1
        check_passes(
            lambda x: _pooled(x, stacks, 0, -1, 0)[0]
            / counts.clamp(min=1).repeat_interleave(WIDTH, 1),
            lambda gradient, x: self.call(gradient, counts, accepted, len(x)),
            feats.detach().to(device).requires_grad_(),
        )


def _assigned(points, centres, scores, idx):
    samples = torch.arange(len(idx))[:, None, None]
    exists, rows = (idx >= 0) & (idx < points.shape[1]), idx.long().clamp(0, points.shape[1] - 1)
    less = centres[samples, rows[..., :1]] * exists[..., :1, None, None]
    return torch.einsum(
        "sgmbc,sgmb->scgm", points[samples, rows] - less, scores * exists[..., None]
    )


class TestAssignScores(KernelCase):
    """On a lattice, so that the order of the sums does not matter."""

    def arguments(self, rows, dtype):
        for channels, members, index_dtype in (3, 2, torch.int32), (70, 9, torch.int64):
            shapes = (2, channels, rows, members), *[(2, 5, 2, channels)] * 2, (2, rows, members, 2)
            idx = indices(-1, 6, 2, rows, members).to(index_dtype)
            yield *(lattice(*shape).to(dtype) for shape in shapes), idx

    def call(self, gradient, *inputs):
        out = torch.empty_like(gradient)
        assign_scores.assign_scores(*inputs, out)
        return out

    def reference(self, gradient, *inputs):
        return _assigned(*(x.double() for x in inputs[:3]), inputs[3]).to(gradient.dtype)


class TestAssignBackward(TestAssignScores):
    def call(self, gradient, *inputs):
        buffers = [torch.zeros_like(each) for each in inputs[:3]]
        assign_scores.assign_scores_backward(gradient, *inputs, *buffers)
        return tuple(buffers)

    def reference(self, gradient, *inputs):
        if not gradient.numel():  # torch 1.9's einsum then has no gradient
            return [torch.zeros_like(each) for each in inputs[:3]]
        leaves = [each.double().requires_grad_() for each in inputs[:3]]
        found = torch.autograd.grad(_assigned(*leaves, inputs[3]), leaves, gradient.double())
        return [each.to(gradient.dtype) for each in found]

    def test_it_is_the_gradient_of_the_scores(self, device):
        like, *inputs, idx = (each.to(device) for each in self.calls(4, torch.float64)[1])
        check_passes(
            lambda *x: TestAssignScores().call(like, *x, idx),
            lambda gradient, *x: self.call(gradient, *x, idx),
            *(each.requires_grad_() for each in inputs),
        )

    def test_the_deterministic_switch_makes_a_gpus_sums_the_cpus(self, gpu, deterministic):
        *values, idx = self.calls(45)[1]
        given = [*map(torch.randn_like, values), idx]
        assert_same(self.call(*(each.cuda() for each in given)), self.call(*given))
