"""The ops of BEVDepth, FlashOCC, SurroundOcc, SST and CenterPoint, against plain formulas."""

import itertools
import math

import pytest
import torch
from torch.nn import functional

from support import functions_of

NX, NY, NZ = 5, 3, 2


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_bevdepths_pooling_sums_over_height_in_training_and_inference(stand_ins):
    frustum = 2, 3, 4, 2, 5  # samples, cameras, depths, rows and columns
    xyz = torch.stack([torch.randint(-1, x + 1, frustum) for x in (NX, NY, NZ)], 5).int()
    depth, context = torch.rand(6, 4, 2, 5), torch.randn(6, 7, 2, 5)
    feats = (depth[..., None] * context.movedim(1, 3)[:, None]).reshape(2, -1, 7)
    expected, places = torch.zeros(2, NY, NX, 7), torch.full((2, 120, 3), -1).int()
    for b, i in itertools.product(range(2), range(120)):
        x, y, z = xyz.view(2, -1, 3)[b, i].tolist()
        if 0 <= x < NX and 0 <= y < NY and 0 <= z < NZ:
            expected[b, y, x] += feats[b, i]
            places[b, i] = torch.tensor([b, y, x])
    grid, outs, memo = torch.tensor([NX, NY, NZ]), torch.zeros(2, 2, NY, NX, 7), places * 0 - 1
    train = stand_ins("voxel_pooling_train_ext")["voxel_pooling_train_forward_wrapper"]
    train(2, 120, 7, *grid, xyz.view(2, -1, 3), feats, outs[0], memo)
    infer = stand_ins("voxel_pooling_inference_ext")["voxel_pooling_inference_forward_wrapper"]
    infer(*frustum, 7, *grid, xyz, depth, context, outs[1])
    assert memo.equal(places) and torch.allclose(outs, expected, atol=1e-5)


@pytest.mark.parametrize(
    "kind, pooled, gradient",
    [("sum", [[4, -3], [5, 6]], [1, 1, 2]), ("max", [[3, 0], [5, 6]], [1, 0, 2])],
)
def test_flashoccs_pooling_has_y_before_x(stand_ins, tmp_path, kind, pooled, gradient):
    (tmp_path / "pool.py").write_text(f"bev_pool_ext.bev_{kind}_pool_forward()")
    functions = stand_ins("bev_pool_ext", tmp_path)
    feats = torch.tensor([[1.0, -1], [3, -2], [5, 6]])
    coords = torch.tensor([[1, 2, 0, 0], [1, 2, 0, 0], [4, 0, 1, 0]]).int()
    rest = coords, torch.tensor([2, 1]).int(), torch.tensor([0, 2]).int(), 1, NZ, NY, NX
    expected, cells = torch.zeros(1, NZ, NY, NX, 2), (0, [0, 1], [2, 0], [1, 4])
    expected[cells] = torch.tensor(pooled).float()
    assert functions[f"bev_{kind}_pool_forward"](feats, *rest).equal(expected)
    expected[cells] = torch.tensor([[1.0], [2]])
    assert functions[f"bev_{kind}_pool_backward"](expected, *rest)[:, 0].tolist() == gradient


def test_chamfer_distance_gives_ties_to_the_first_row(stand_ins):
    clouds = [torch.randint(0, 4, (2, x, 3)).float().requires_grad_() for x in (30, 41)]
    squares = (clouds[0][:, :, None] - clouds[1][:, None]).square().sum(3)
    rows = [torch.from_numpy(squares.detach().numpy().argmin(axis)) for axis in (2, 1)]
    nearest = [squares.gather(a, x.unsqueeze(a)).squeeze(a) for a, x in zip((2, 1), rows)]
    found = stand_ins("chamfer")["forward"](*clouds)
    assert all(map(torch.equal, found, [*nearest, *(each.int() for each in rows)]))
    gradients = [torch.randn_like(each) for each in nearest]
    ours = stand_ins("chamfer")["backward"](*clouds, *found[2:], *gradients)
    for each, expected in zip(ours, torch.autograd.grad(nearest, clouds, gradients)):
        assert torch.allclose(each, expected, atol=1e-5)


def test_chamfer_distance_keeps_the_detail_of_float64_far_from_the_origin(stand_ins):
    clouds = [torch.randint(0, 40, (2, x, 3)).double() / 64 for x in (30, 41)]
    far = [each + torch.tensor([[[512000, 4096000, 0]], [[0, -2048000, 0]]]) for each in clouds]
    forward = stand_ins("chamfer")["forward"]
    assert all(map(torch.equal, forward(*far), forward(*clouds)))


def test_chamfer_distance_to_nothing_is_0_and_from_nan_is_nan(stand_ins):
    chamfer, cloud = stand_ins("chamfer"), torch.tensor([[[1.0, 0, 0], [math.nan, 0, 0]]])
    found = chamfer["forward"](cloud, cloud[:, :0])
    assert [each.tolist() for each in found] == [[[0, 0]], [[]]] * 2
    assert not chamfer["backward"](cloud, cloud[:, :0], *found[2:], *found[:2])[0].any()
    assert chamfer["forward"](cloud, torch.zeros(1, 1, 3))[0].isnan().tolist() == [[False, True]]


def pooled_points(function, *arguments, most=9, capacity=9):
    rows, boxes = torch.full((2, capacity), -1)
    described = torch.zeros(capacity, 13)
    function(*arguments, [1.0, 0.2, 0.4], most, rows, boxes, described)
    return list(zip(boxes[rows >= 0].tolist(), rows[rows >= 0].tolist())), described


def test_ssts_pooling_describes_points_in_a_box_and_its_margin(stand_ins):
    # At a yaw of 0, a box's length of 4 runs along -y, and its width of 2 along +x.
    boxes = torch.tensor([[10.0, 0, 0, 2, 4, 2, 0], [10, 0, 0, 1, 1, 2, 0]])
    points = torch.tensor([[10.5, -1, 1.5], [10, 2.2, 1], [11.4, 0, 1], [10, 0, 2.1]])
    pool, mixed = stand_ins("dynamic_point_pool_ext").values()
    pairs, described = pooled_points(pool, boxes, points)
    assert pairs == [(0, 0), (0, 2), (0, 3), (1, 3)]
    first = torch.tensor([10.5, -1, 1.5, 1, 0.5, 0.5, 3, 1.5, 1.5, 1, 0.5, 0.5, 0])
    assert torch.allclose(described[0], first, atol=1e-5)
    assert described[:, 12].tolist() == [0, 1, 1, 1] + [0] * 5
    assert pooled_points(pool, boxes, points, most=1)[0] == [(0, 0), (1, 3)]
    assert pooled_points(pool, boxes, points, capacity=2)[0] == pairs[:2]
    samples = torch.tensor([0, 1]).int(), torch.tensor([1, 0, 0, 1]).int()
    assert pooled_points(mixed, boxes, samples[0], points, samples[1])[0] == [(0, 2), (1, 3)]
    assert pooled_points(pool, boxes, points[:0])[0] == []


def test_ssts_ranks(stand_ins):
    ranks = torch.full((5,), -1)
    stand_ins("ingroup_indices")["forward"](torch.tensor([7, 2, 7, 7, 2]), ranks)
    assert ranks.tolist() == [0, 0, 1, 2, 1]


@pytest.mark.parametrize("is_modulated", [False, True])
@pytest.mark.needs("torchvision")
def test_centerpoints_deformable_convolution_is_a_plain_one_with_no_offsets(is_modulated):
    functions = functions_of("deform_conv_cuda")
    inputs = torch.randn(2, 4, 9, 8).requires_grad_(), torch.randn(6, 4, 3, 2).requires_grad_()
    expected = functional.conv2d(*inputs, None, (2, 1), (1, 0), (1, 2))
    (image, weight), gradient, unused = inputs, torch.randn_like(expected), torch.zeros(0)
    offset, mask = torch.zeros(2, 12, *expected.shape[2:]), torch.ones(2, 6, *expected.shape[2:])
    out, *grads = map(torch.zeros_like, (expected, image, weight, offset, mask))
    if is_modulated:
        numbers, given = (
            (3, 2, 2, 1, 1, 0, 1, 2, 1, 1, False),
            (*inputs, unused, unused, offset, mask),
        )
        functions["modulated_deform_conv_cuda_forward"](*given, out, unused, *numbers)
        buffers = unused, *grads[:2], unused, *grads[2:]
        functions["modulated_deform_conv_cuda_backward"](*given, *buffers, gradient, *numbers)
    else:
        numbers, given = (2, 3, 1, 2, 0, 1, 2, 1, 1, 1), (image, offset, gradient)
        functions["deform_conv_forward_cuda"](*inputs, offset, out, unused, unused, *numbers, 2)
        functions["deform_conv_backward_input_cuda"](
            *given, *grads[::2], weight, unused, *numbers, 2
        )
        functions["deform_conv_backward_parameters_cuda"](
            *given, grads[1], unused, unused, *numbers, 1, 2
        )
    for ours, theirs in zip(
        (out, *grads), (expected, *torch.autograd.grad(expected, inputs, gradient))
    ):
        assert torch.allclose(ours, theirs, atol=1e-4)
