"""The point ops at each project's signatures, with its padding and its ways of counting."""

import math
import warnings

import numpy as np
import pytest
import torch

import point_references as plain
from mmvoxel import ops
from mmvoxel.standins import batches
from op_case import floats, indices
from point_references import by_tree, lattice
from support import assert_close, assert_same

COUNTS, CENTRE_COUNTS = torch.tensor([60, 0, 30]).int(), torch.tensor([5, 2, 4]).int()
STARTS = torch.tensor([0] * 5 + [60] * 6).int()[:, None]


@pytest.fixture
def stack_ext(stand_ins):
    return stand_ins("pointnet2_stack_cuda")


@pytest.fixture(params=["scan", "tree"])
def either_way(request, real_device):
    with by_tree(request.param == "tree"):
        yield


def junk(*shape, dtype=torch.int32):
    return torch.full(shape, -77, dtype=dtype)


def called(function, *arguments, **options):
    """The last tensor, once it is filled."""
    function(*arguments, **options)
    return [each for each in arguments if torch.is_tensor(each)][-1]


def stacks():
    points, centres = lattice(90, 3), lattice(11, 3)
    centres[0] = 9
    return points, centres, list(points.split([60, 0, 30])), list(centres.split([5, 2, 4]))


def test_every_project_samples_alike(stand_ins, mmcv_ext, stack_ext, either_way):
    points, temp = lattice(2, 50, 3), torch.full((2, 50), 1e10)
    expected = torch.stack([ops.furthest_point_sample(each, 60) for each in points])
    fork, matrix = (
        stand_ins("furthest_point_sample_ext"),
        (points[:, None] - points[:, :, None]).square().sum(3),
    )
    for function, given in (
        (mmcv_ext["furthest_point_sampling_forward"], points),
        (mmcv_ext["furthest_point_sampling_with_dist_forward"], matrix),
    ):
        assert_same(called(function, given, temp, junk(2, 60), b=2, n=50, m=60), expected)
    for function, given in (
        (fork["furthest_point_sampling_wrapper"], points),
        (fork["furthest_point_sampling_with_dist_wrapper"], matrix),
        (stand_ins("pointnet2_batch_cuda")["farthest_point_sampling_wrapper"], points),
        (stack_ext["farthest_point_sampling_wrapper"], points),
    ):
        assert_same(called(function, 2, 50, 60, given, temp, junk(2, 60)), expected)


def test_stacked_searches_count_over_the_batch_and_give_an_empty_sample_its_start(
    stack_ext, either_way
):
    (points, centres, *lists), picks, distances = (
        stacks(),
        junk(11),
        junk(11, 3, dtype=torch.float32),
    )
    stack_ext["stack_farthest_point_sampling_wrapper"](points, None, COUNTS, picks, CENTRE_COUNTS)
    expected = ops.furthest_point_sample(lists[0], CENTRE_COUNTS)
    assert_same(picks, expected.masked_fill(expected < 0, 60))
    rows = called(
        stack_ext["three_nn_wrapper"],
        centres,
        CENTRE_COUNTS,
        points,
        COUNTS,
        distances,
        junk(11, 3),
    )
    expected = ops.three_nn(*lists)
    assert_same([rows, distances], [expected.rows.masked_fill(expected.rows < 0, 60), expected[1]])


def test_a_batched_ball_is_padded_with_its_first_point_or_with_zeros(
    stand_ins, mmcv_ext, either_way
):
    points = torch.tensor([[[5.0, 0, 0], [0, 0, 0], [1, 0, 0], [2, 0, 0]]] * 2)
    centres = torch.tensor([[[0.0, 0, 0], [9, 0, 0]]] * 2)
    options = dict(b=2, n=4, m=2, min_radius=1.5, max_radius=3, nsample=3)
    shell = called(mmcv_ext["ball_query_forward"], centres, points, junk(2, 2, 3), **options)
    in_fork = stand_ins("ball_query_ext")["ball_query_wrapper"]
    assert_same(called(in_fork, *options.values(), centres, points, junk(2, 2, 3)), shell)
    assert shell.tolist() == [[[1, 3, 1], [0, 0, 0]]] * 2
    in_pcdet = stand_ins("pointnet2_batch_cuda")["ball_query_wrapper"]
    assert called(in_pcdet, 2, 4, 2, 2, 3, centres, points, junk(2, 2, 3))[1, 0].tolist() == [
        1,
        2,
        1,
    ]


def test_an_empty_stacked_ball_or_voxel_query_is_marked(mmcv_ext, stack_ext, either_way, refused):
    points, centres, *lists = stacks()
    given = centres, CENTRE_COUNTS, points, COUNTS
    rows = called(stack_ext["ball_query_wrapper"], 3, 11, 0.75, 9, *given, junk(11, 9))
    assert_same(
        called(
            mmcv_ext["stack_ball_query_forward"], *given, junk(11, 9), max_radius=0.75, nsample=9
        ),
        rows,
    )
    for found, own in zip(rows.tolist(), (ops.ball_query(*lists, 0.75, 9) - STARTS).tolist()):
        hits = [each for each in own if each >= 0]
        assert found == (plain.padded(hits, 9, hits[0]) if hits else [-1] + [0] * 8)
    table, cells = (
        torch.tensor([[[[2, -1, 0, 1]]]]).int(),
        torch.tensor([[0, 0, 0, 1], [0, 3, 0, 1]]).int(),
    )
    sizes, tensors = (2, 1, 1, 4, 3, 9.0, 0, 0, 1), (centres[1:3], points, cells, table, junk(2, 3))
    assert called(stack_ext["voxel_query_wrapper"], *sizes, *tensors).tolist() == [
        [2, 0, 2],
        [-1, 0, 0],
    ]
    with refused(IndexError, "table of voxels holds 99", "names a point"):
        stack_ext["voxel_query_wrapper"](*sizes, *tensors[:3], table + 100, tensors[4])
    with refused(IndexError, "samples holds 1", "names a sample"):
        stack_ext["voxel_query_wrapper"](*sizes, *tensors[:2], cells + 1, *tensors[3:])


@pytest.mark.parametrize("wrong", [0, 1])
@pytest.mark.parametrize("change", [[1, 0, 0], [-99, 99, 0], [2**31 - 99] * 3])
def test_counts_that_do_not_add_up_are_refused(stack_ext, either_way, refused, wrong, change):
    (points, centres, *_), counts = stacks(), [COUNTS, CENTRE_COUNTS]
    counts[wrong] = counts[wrong] + torch.tensor(change).int()
    batch = centres, counts[1], points, counts[0]
    for name, *arguments in (
        ("stack_farthest_point_sampling_wrapper", points, None, counts[0], junk(11), counts[1]),
        ("ball_query_wrapper", 3, 11, 0.75, 9, *batch, junk(11, 9)),
        ("three_nn_wrapper", *batch, torch.ones(11, 3), junk(11, 3)),
    ):
        with refused(ValueError, "they must add up to the", "do not add up"):
            stack_ext[name](*arguments)


def test_batches_of_other_lengths_are_refused(mmcv_ext):
    points, centres = torch.ones(2, 4, 3), torch.ones(1, 4, 3)
    with pytest.raises(ValueError, match="points for 2 samples, but results are asked for 1"):
        mmcv_ext["three_nn_forward"](1, 4, 4, centres, points, centres + 0, junk(1, 4, 3))


def test_a_buffer_of_another_dtype_or_layout_is_filled_too(mmcv_ext):
    points, centres = lattice(2, 9, 3), lattice(2, 4, 3)
    usual = torch.ones(2, 4, 3), junk(2, 4, 3)
    odd = torch.ones(2, 4, 3).half(), junk(3, 4, 2).permute(2, 1, 0)
    mmcv_ext["three_nn_forward"](2, 4, 9, centres, points, *usual)
    mmcv_ext["three_nn_forward"](2, 4, 9, centres.half(), points.half(), *odd)
    assert_same([odd[0].float(), odd[1]], usual)


def test_missing_neighbours_are_point_zero(stand_ins, either_way):
    points, rows, distances = (
        torch.eye(3)[None, :2].repeat(2, 1, 1),
        junk(2, 1, 3),
        junk(2, 1, 3, dtype=torch.float32),
    )
    stand_ins("knn_ext")["knn_wrapper"](2, 2, 1, 3, points, points[:, 1:], rows, distances)
    assert (rows[1, 0].tolist(), distances[1, 0].tolist()) == ([1, 0, 0], [0, 2, 1e10])
    stand_ins("interpolate_ext")["three_nn_wrapper"](
        2, 1, 2, points[:, 1:], points, distances, rows
    )
    assert (rows[1, 0].tolist(), distances[1, 0].tolist()) == ([1, 0, 0], [0, 2, math.inf])


def test_wide_rows_are_read_as_triples_with_one_warning(mmcv_ext):
    wide, sizes = lattice(2, 20, 5), dict(b=2, n=20, m=20, nsample=4)
    narrow = wide.flatten()[:120].view(2, 20, 3)
    batches._warn_of_wide_rows.cache_clear()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        found = [
            called(mmcv_ext["knn_forward"], x, x, junk(2, 20, 4), torch.ones(2, 20, 4), **sizes)
            for x in (wide, wide, narrow)
        ]
    assert_same(found[0], found[2])
    assert len(said) == 1 and "rows of 5 columns" in str(said[0].message)


def _check_both_passes(expected, feats, forward, backward):
    gradient = torch.randn_like(expected)
    assert_close(forward(feats.detach(), junk(*expected.shape, dtype=feats.dtype)), expected)
    found = backward(gradient, torch.zeros_like(feats))
    assert_close(found, torch.autograd.grad(expected, feats, gradient)[0])


@pytest.mark.parametrize(
    "extension, names, picks",
    [
        ("_ext", "gather_points_forward gather_points_backward", [6]),
        ("_ext", "group_points_forward group_points_backward", [6, 4]),
        ("gather_points_ext", "gather_points_wrapper gather_points_grad_wrapper", [6]),
        ("group_points_ext", "forward backward", [6, 4]),
        ("pointnet2_batch_cuda", "gather_points_wrapper gather_points_grad_wrapper", [6]),
        ("pointnet2_batch_cuda", "group_points_wrapper group_points_grad_wrapper", [6, 4]),
        ("_ext", "three_interpolate_forward three_interpolate_backward", [6, 3]),
        ("interpolate_ext", "three_interpolate_wrapper three_interpolate_grad_wrapper", [6, 3]),
    ],
)
def test_batched_gathers_and_their_gradients(stand_ins, refused, extension, names, picks):
    feats, rows, sizes = floats(torch.float32, 2, 5, 9), indices(0, 9, 2, *picks), [2, 5, 9, *picks]
    expected, taps = torch.stack([each[:, own.long()] for each, own in zip(feats, rows)]), [rows]
    if "interpolate" in names:
        sizes, taps = sizes[:4], [rows, torch.randn(rows.shape)]
        expected = (expected * taps[1][:, None]).sum(3)
    forward, backward = (
        lambda x, out, name=name: called(stand_ins(extension)[name], *sizes, x, *taps, out)
        for name in names.split()
    )
    _check_both_passes(expected, feats, forward, backward)
    rows[1, 0] = 9
    with refused(IndexError, "holds 9, but there are 9 points", "names a point"):
        forward(feats, expected.detach())


def test_a_stacked_group_gives_zeros_beyond_its_sample(mmcv_ext, stack_ext, refused):
    feats, rows = floats(torch.float32, 90, 5), indices(0, 70, 11, 4)
    is_own = rows < COUNTS.repeat_interleave(CENTRE_COUNTS.long())[:, None]
    expected = (feats[(rows + STARTS).long() % 90] * is_own[..., None]).transpose(1, 2).contiguous()

    def forward(x, out):
        return called(
            stack_ext["group_points_wrapper"], 3, 11, 5, 4, x, COUNTS, rows, CENTRE_COUNTS, out
        )

    def backward(x, out):
        sizes = dict(b=3, c=5, m=11, n=90, nsample=4)
        return called(
            mmcv_ext["stack_group_points_backward"], x, rows, CENTRE_COUNTS, COUNTS, out, **sizes
        )

    _check_both_passes(expected, feats, forward, backward)
    with refused(ValueError, r"are \[60, 0, 30\], but they must add up to the 89", "do not add up"):
        forward(feats[1:], expected.detach())
    rows[3, 3] = -1
    with refused(IndexError, "holds -1", "names a point"):
        forward(feats, expected.detach())


def test_stacked_interpolation_takes_the_start_of_an_empty_last_sample(stack_ext, refused):
    feats, rows, weights = floats(torch.float32, 9, 5), indices(0, 10, 20, 3), torch.randn(20, 3)
    forward, backward = (
        lambda x, out, name=name: called(
            stack_ext[f"three_interpolate_{name}"], x, rows, weights, out
        )
        for name in ("wrapper", "grad_wrapper")
    )
    expected = ops.three_interpolate(feats, rows.masked_fill(rows == 9, -1), weights)
    _check_both_passes(expected, feats, forward, backward)
    rows[0, 0] = 11
    with refused(IndexError, "holds 11", "names a point"):
        forward(feats, expected.detach())


def test_a_batch_may_have_no_samples(mmcv_ext, stack_ext):
    points = torch.ones(0, 5, 3)
    assert called(
        stack_ext["farthest_point_sampling_wrapper"], 0, 5, 2, points, points, junk(0, 2)
    ).shape == (0, 2)
    assert called(
        mmcv_ext["three_nn_forward"], 0, 5, 5, points, points, points, junk(0, 5, 3)
    ).shape == (0, 5, 3)


def test_another_signature_is_refused(stack_ext):
    with pytest.raises(TypeError, match=r"knows the form that takes .*'m'"):
        stack_ext["farthest_point_sampling_wrapper"](
            1, 2, 3, 4, torch.ones(1, 2, 3), None, junk(1, 3)
        )


def test_paconv_weighs_each_neighbour_less_its_centre(stand_ins):
    inputs = [floats(torch.float32, *shape) for shape in [(2, 9, 3, 5), (2, 9, 3, 5), (2, 6, 4, 3)]]
    rows, sizes = indices(0, 9, 2, 6, 4).long(), (2, 9, 6, 3, 4, 5, 0)
    samples = torch.arange(2)[:, None, None]
    differences = inputs[0][samples, rows] - inputs[1][samples, rows[..., :1]]
    rows = rows.clone()
    rows[:, 0, 2:] = torch.tensor([-1, 9])
    scores = inputs[2] * ((rows >= 0) & (rows < 9))[..., None]
    expected = torch.einsum("bnkmo,bnkm->bonk", differences, scores)
    fork, gradient = stand_ins("assign_score_withk_ext"), torch.randn_like(expected)
    found = called(
        fork["assign_score_withk_forward_wrapper"], *sizes, *inputs, rows, torch.ones(2, 5, 6, 4)
    )
    buffers = list(map(torch.zeros_like, inputs))
    fork["assign_score_withk_backward_wrapper"](*sizes, gradient, *inputs, rows, *buffers)
    for pair in zip(
        [found, *buffers], [expected, *torch.autograd.grad(expected, inputs, gradient)]
    ):
        assert_close(*pair)


def test_dsvt_ranks_the_members_of_each_group(stand_ins, refused):
    rank = stand_ins("ingroup_inds_cuda")["forward"]
    with refused(IndexError, "group holds -3", "a group's number"):
        rank(torch.tensor([0, -3]), junk(2).long())
    assert called(rank, torch.tensor([7, 2, 7, 7, 0, 2]), junk(6).long()).tolist() == [
        0,
        0,
        1,
        2,
        0,
        1,
    ]


@pytest.mark.parametrize("kind, most, reach", [(0, -1, 0.5), (1, 3, 0.5), (0, -1, 9)])
def test_local_lists_and_their_three_nearest(stack_ext, refused, kind, most, reach):
    points, centres, total, spans = lattice(1100, 3, reach=12), lattice(6, 3), junk(1), junk(6, 2)
    centres[0] = 99
    found = (plain.within(points.numpy(), x, 2 - kind, reach) for x in centres.numpy())
    expected = [each[: most if most > 0 else 1000].tolist() for each in found]
    stack = points, torch.tensor([1100]), centres, torch.tensor([6])
    for room in (6, 6000):
        lists = junk(room)
        stack_ext["query_stacked_local_neighbor_idxs_wrapper_stack"](
            *stack, lists, spans, total, room // 6, reach, most, kind
        )
        assert int(total) == sum(map(len, expected)) > 6
    assert [lists[start:][:length].tolist() for start, length in spans.tolist()] == expected
    rows, distances = junk(6, 1, 3), torch.ones(6, 1, 3)
    given = points, centres, centres[:, None], rows, distances, lists[: int(total)], spans
    stack_ext["query_three_nn_by_stacked_local_idxs_wrapper_stack"](*given, 6, 1)
    for centre, own, found in zip(centres, expected, rows[:, 0].tolist()):
        own = sorted(own, key=lambda row: float((points[row] - centre).square().sum()))
        assert found == plain.padded(own, 3, [*own, -1][0])
    assert distances[0].isinf().all() and distances[1:].isfinite().any()
    lists[0] = 1100
    with refused(IndexError, "holds 1,100", "names a point"):
        stack_ext["query_three_nn_by_stacked_local_idxs_wrapper_stack"](*given, 6, 1)


@pytest.mark.parametrize("first_only, most, kind", [(0, -1, 0), (0, 9, 1), (1, -1, 0), (1, 4, 1)])
def test_vector_pooling_folds_the_channels_of_a_cells_points(
    stack_ext, refused, first_only, most, kind
):
    points, centres, feats, grid = lattice(900, 3), lattice(5, 3), lattice(900, 4), (2, 3, 2)
    sums, offsets, counts, accepted = (
        torch.zeros(5, 12, 2),
        torch.zeros(5, 12, 3),
        junk(5, 12) * 0,
        [],
    )
    for number, centre in enumerate(centres):
        rows = plain.within(points.numpy(), centre.numpy(), 2 - kind, 0.75)
        for row, cell in zip(rows, plain.cells_of((points[rows] - centre).numpy(), 0.75, grid)):
            if counts[number].sum() != most and not (first_only and counts[number, cell]):
                sums[number, cell] += feats[row, 2:] + feats[row, :2] * (1 - first_only)
                offsets[number, cell] += points[row] - centre
                counts[number, cell] += 1
                accepted.append([row, number, cell])
    outputs, triples = [torch.zeros(5, 24), torch.zeros(5, 36), junk(5, 12)], junk(len(accepted), 3)
    stack = points, torch.tensor([900]), feats, centres, torch.tensor([5])
    for room in (triples[:3], triples):
        settings = *grid, 0.75, True, len(room), most, kind, first_only
        assert stack_ext["vector_pool_wrapper"](*stack, *outputs, room, *settings) == len(accepted)
    assert_same(outputs, [sums.flatten(1), offsets.flatten(1), counts])
    assert sorted(triples.tolist()) == sorted(accepted)
    gradient, expected = torch.randn(5, 12, 2), torch.zeros(900, 4)
    for row, number, cell in accepted:
        expected[row] += gradient[number, cell].repeat(2) / counts[number, cell]
    given = gradient.flatten(1), counts, triples, torch.zeros(900, 4)
    assert_close(called(stack_ext["vector_pool_grad_wrapper"], *given), expected)
    triples[0, 2] = 12
    with refused(IndexError, "there are 12 cells", "a cell that does not exist"):
        stack_ext["vector_pool_grad_wrapper"](*given)


def test_sorted_vertices_close_a_polygon_without_its_repeats(mmcv_ext):
    turns = np.float32([0.1, 3.3, 5, 2, 3.3, 1, 5.000001, 4, 6, 2.5, 0.1])
    vertices, mask = torch.zeros(1, 3, 24, 2), torch.zeros(1, 3, 24, dtype=torch.bool)
    vertices[..., :11, :] = torch.from_numpy(np.stack([np.cos(turns), np.sin(turns)], 1))
    mask[0, 0, :11], mask[0, 1, :5], mask[0, 2, :2] = True, True, True
    found = mmcv_ext["diff_iou_rotated_sort_vertices_forward"](vertices, mask, mask.sum(2).int())
    assert found[0].tolist() == [[1, 7, 2, 8, 0, 5, 3, 9, 1], [1, 2, 0, 3, 1, 8, 8, 8, 8], [8] * 9]


def test_half_features_may_be_grouped_into_a_float32_buffer(stand_ins):
    functions, rows = stand_ins("group_points_ext"), torch.tensor([[[1, 1]]]).int()
    feats, sizes = torch.tensor([[[3.0, 4]]]).half(), (1, 1, 2, 1, 2)
    assert called(functions["forward"], *sizes, feats, rows, torch.ones(1, 1, 1, 2)).sum() == 8
    found = called(functions["backward"], *sizes, feats[None], rows, torch.zeros(1, 1, 2))
    assert found.tolist() == [[[0, 7]]]
