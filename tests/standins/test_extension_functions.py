"""The functions that stand in for compiled ones, called as their hosts call them."""

import math

import pytest
import torch
from torch.nn import functional as F

from box_cases import greedy, in_3d, ious, random_boxes, shared_areas
from mmvoxel import ops, sparse
from mmvoxel.standins.extension_swap import runs_on
from mmvoxel.standins.extensions import SHIMS
from mmvoxel.standins.extensions import bev_pool as bev_pool_ext
from mmvoxel.standins.extensions import boxes as box_shims
from mmvoxel.standins.packages.spconv import layers as spconv_layers
from support import assert_close, assert_same, functions_of

MMCV, FORK = functions_of("_ext"), functions_of("sparse_conv_ext")
PROBED = [shim for shim in SHIMS if shim.probe]
SHAPE = [5, 6, 7]


def _sparse_input(device, repeats):
    cells = torch.ones(2, *SHAPE).nonzero().int()
    rows = torch.randint(len(cells), (150,)) if repeats else torch.randperm(len(cells))[:150]
    return sparse.SparseConvTensor(
        torch.randn(150, 3).to(device).requires_grad_(), cells[rows].to(device), SHAPE, 2
    )


def _pairs(x, layer):
    geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation, [0] * 3
    shapes = layer.window.output_shape(SHAPE), SHAPE
    return MMCV["get_indice_pairs_3d_forward"](
        x.indices, 2, *shapes, *geometry, int(layer.subm), int(layer.transposed)
    )


def _assert_as_layer(layer, x, pairs, counts):
    """The layer's own tests compare it with spconv and with dense convolution."""
    expected = layer(x).features
    gradient = torch.randn_like(expected)
    for_features, for_weight = torch.autograd.grad(expected, [x.features, layer.weight], gradient)
    filters, flags = layer.weight.movedim(0, -1).contiguous(), (int(layer.inverse), int(layer.subm))
    assert_close(
        FORK["indice_conv_fp32"](x.features, filters, pairs, counts, len(expected), *flags),
        expected,
    )
    found = FORK["indice_conv_backward_fp32"](x.features, filters, gradient, pairs, counts, *flags)
    assert_close(found[0], for_features)
    assert_close(found[1], for_weight.movedim(0, -1))


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize(
    "kind, geometry",
    [
        ("SubMConv3d", [3]),
        ("SubMConv3d", [(2, 1, 3)]),
        ("SparseConv3d", [3, 2, (0, 1, 1)]),
        ("SparseConv3d", [(3, 1, 1), (2, 1, 1)]),
        ("SparseConvTranspose3d", [3, 2, 1]),
    ],
)
def test_convolution_and_its_inverse(real_device, kind, geometry, repeats):
    x = _sparse_input(real_device, repeats)
    layer = getattr(sparse, kind)(3, 4, *geometry, bias=False, indice_key="a").to(real_device)
    indices, pairs, counts = _pairs(x, layer)
    y = layer(x)
    assert_same(indices, y.indices)
    assert len(pairs) == len(counts) == math.prod(layer.kernel_size)
    assert counts.sum() == (y.indice_dict["a"].kernel_map.table >= 0).sum() > 0
    _assert_as_layer(layer, x, pairs, counts)
    if not layer.subm:
        inverse = sparse.SparseInverseConv3d(4, 2, layer.kernel_size, "a", bias=False).to(
            real_device
        )
        _assert_as_layer(
            inverse, y.replace_feature(y.features.detach().requires_grad_()), pairs, counts
        )


@pytest.mark.parametrize("repeats", [False, True])
def test_max_pooling(real_device, repeats):
    x, pool = _sparse_input(real_device, repeats), spconv_layers.SparseMaxPool3d(3, 2)
    expected, (_, *table) = pool(x).features, _pairs(x, pool)
    assert_same(MMCV["indice_maxpool_forward"](x.features, *table, len(expected)), expected)
    gradient = torch.randn_like(expected)
    with torch.no_grad():
        found = MMCV["indice_maxpool_backward"](x.features, expected, gradient, *table)
    assert_same(found, torch.autograd.grad(expected, x.features, gradient)[0])


def test_a_kernel_may_use_a_smaller_ones_table_as_cylinder3d_does():
    x, flat = _sparse_input("cpu", False), sparse.SubMConv3d(3, 4, (1, 3, 3), bias=False)
    _, *table = _pairs(x, flat)
    cube = torch.cat([flat.weight.movedim(0, -1), torch.randn(2, 3, 3, 3, 4)])
    assert_close(MMCV["indice_conv_forward"](x.features, cube, *table, 150, 0, 1), flat(x).features)
    _, gradient = MMCV["indice_conv_backward"](x.features, cube, torch.ones(150, 4), *table, 0, 1)
    assert gradient.shape == cube.shape and gradient[0].all() and not gradient[1:].any()
    with pytest.raises(ValueError, match="kernel of 3 taps was given a neighbour table of 9"):
        MMCV["indice_conv_forward"](x.features, cube[:1, :1], *table, 150, 0, 1)


@pytest.mark.parametrize("kind", [sparse.SubMConv3d, sparse.SparseConv3d])
def test_a_table_for_other_rows_is_refused(kind):
    x, layer = _sparse_input("cpu", False), kind(3, 4, 3)
    indices, *table = _pairs(x, layer)
    with pytest.raises(ValueError, match="not made for 149 input"):
        MMCV["indice_conv_forward"](
            x.features[1:], torch.ones(3, 3, 3, 3, 4), *table, len(indices), 0, int(layer.subm)
        )


def test_no_rows():
    x = sparse.SparseConvTensor(torch.ones(0, 3), torch.ones(0, 4).int(), SHAPE, 2)
    _, *table = _pairs(x, sparse.SparseConv3d(3, 4, 3))
    filters = torch.ones(3, 3, 3, 3, 4)
    output = MMCV["indice_conv_forward"](x.features, filters, *table, 0, 0, 0)
    assert_same(
        MMCV["indice_conv_backward"](x.features, filters, output, *table, 0, 0),
        [x.features, filters * 0],
    )


def test_a_grid_changes_no_table_and_a_fused_convolution_adds_its_bias(real_device):
    x, layer = _sparse_input(real_device, False), sparse.SubMConv3d(3, 4, 3).to(real_device)
    geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation, [0] * 3
    _, *table = FORK["get_indice_pairs_grid_3d"](x.indices, None, 2, SHAPE, SHAPE, *geometry, 1, 0)
    filters = layer.weight.movedim(0, -1).contiguous()
    found = FORK["fused_indice_conv_fp32"](x.features, filters, layer.bias, *table, 150, 0, 1)
    assert_close(found, layer(x).features)


def test_bev_pool(real_device):
    cells, lengths = torch.randint(-1, 3, (50, 4)).unique(return_counts=True, dim=0)
    given = cells.repeat_interleave(lengths, 0), lengths, lengths.cumsum(0) - lengths
    coords, *intervals = (each.int().to(real_device) for each in given)
    feats = torch.randn(50, 3).to(real_device).requires_grad_()
    expected = ops.bev_pool(feats, coords, 2, 3, 4, 5).permute(0, 2, 3, 4, 1)
    rest, gradient = (coords, *intervals, *torch.tensor([2, 3, 4, 5])), torch.randn_like(expected)
    assert_same(bev_pool_ext.bev_pool_forward(feats, *rest), expected)
    assert_same(
        bev_pool_ext.bev_pool_backward(gradient, *rest),
        torch.autograd.grad(expected, feats, gradient)[0],
    )


def test_the_forks_boxes_are_corners_with_the_angle_the_other_way(stand_ins, monkeypatch):
    monkeypatch.setattr(box_shims, "version_of", lambda package: "0.17.3")
    boxes, keep, found = random_boxes(40), torch.zeros(40).long(), torch.zeros(40, 40)
    theirs = torch.cat(
        [boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2, -boxes[:, 4:]], 1
    )
    for extension, given, device_id in (
        ("iou3d_cuda", theirs, [None]),
        ("iou3d_nms_cuda", in_3d(boxes), []),
    ):
        functions = stand_ins(extension)
        functions["boxes_overlap_bev_gpu"](given, given, found)
        assert_close(found, shared_areas(boxes, boxes))
        functions["boxes_iou_bev_gpu"](given, given, found)
        assert_close(found, ious(boxes, boxes))
        for name, seen in (("nms_gpu", boxes), ("nms_normal_gpu", F.pad(boxes[:, :4], (0, 1)))):
            count = functions[name](given, keep, 0.2, *device_id)
            assert keep[:count].tolist() == greedy(ious(seen, seen), -torch.arange(40), 0.2)


# Two cars at 45 degrees, one 0.85 m ahead of the other, or else beside it. The forks' own kernels,
# compiled for a CPU, give these IoUs.
CARS = torch.tensor([[-2, -1, 2, 1, math.pi / 4], [-1.4, -0.4, 2.6, 1.6, math.pi / 4]])
AHEAD, BESIDE = 0.649985, 0.404234


@pytest.mark.parametrize(
    "sign, version, iou",
    [("-", "0.17.3", AHEAD), ("+", "1.0", BESIDE), ("", "1.0.0rc0", AHEAD), ("", "0.17.3", BESIDE)],
)
def test_a_forks_direction_is_read_from_its_kernel_or_else_its_version(
    tmp_path, monkeypatch, sign, version, iou
):
    monkeypatch.setattr(box_shims, "version_of", lambda package: version)
    if sign:
        (tmp_path / "src").mkdir()
        turn = f"float new_x =\n (p.x - c.x) * angle_cos {sign} (p.y - c.y) * angle_sin + c.x;"
        (tmp_path / "src/iou3d_kernel.cu").write_text(turn)
    found = torch.zeros(1, 1)
    functions_of("iou3d_cuda", tmp_path)["boxes_iou_bev_gpu"](CARS[:1], CARS[1:], found)
    assert found.item() == pytest.approx(iou, abs=1e-5)


def test_mmcv_before_1_5_2_takes_corners_under_other_names(mmcv_ext):
    found, keep, count = torch.zeros(1, 1), torch.zeros(2).long(), torch.zeros(()).long()
    mmcv_ext["iou3d_boxes_iou_bev_forward"](CARS[:1], CARS[1:], found)
    assert found.item() == pytest.approx(AHEAD, abs=1e-5)
    mmcv_ext["iou3d_boxes_overlap_bev_forward"](CARS[:1], CARS[1:], found)
    assert found.item() == pytest.approx(16 * AHEAD / (1 + AHEAD), abs=1e-4)
    for name, kept in [("iou3d_nms_forward", 1), ("iou3d_nms_normal_forward", 2)]:
        mmcv_ext[name](CARS, keep, count, nms_overlap_thresh=0.6)
        assert count == kept


def test_points_in_boxes(stand_ins):
    box, inside = torch.tensor([[1.0, 2, 0, 4, 1, 2, math.pi / 4]]), torch.zeros(1, 4).int()
    points = torch.tensor([[2.0, 3, 0.9], [2, 3, 1.1], [2, 1, 0], [3, 4, 0]])
    stand_ins("roiaware_pool3d_cuda")["points_in_boxes_cpu"](box, points, inside)
    assert inside.tolist() == [[1, 0, 0, 0]]


@pytest.fixture
def as_on_the_cpu(stand_ins):
    """Checks a function's result and buffers. The CPU's are compared with the projects' own."""

    def check(extension, name, *arguments, **options):
        outcomes = []
        for functions in (stand_ins, functions_of):
            copies = [x.clone() if torch.is_tensor(x) else x for x in arguments]
            result = functions(extension)[name](*copies, **options)
            outcomes.append([*copies, *(result if isinstance(result, list) else [result])])
        for found, expected in zip(*outcomes):
            if torch.is_tensor(expected):
                assert_close(found, expected, 1e-5 if expected.is_floating_point() else 0)
            else:
                assert found == expected
        return outcomes[0]

    return check


on_gpus = pytest.mark.parametrize(
    "real_device", ["fake cuda", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


@on_gpus
def test_overlaps_and_nms_on_a_gpu(as_on_the_cpu):
    boxes, scores = random_boxes(40), torch.rand(40)
    corners = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4], boxes[:, 4:]], 1)
    solid, order = in_3d(boxes), scores.argsort(descending=True)
    pairs, keep, count = torch.zeros(40, 40), torch.zeros(40).long(), torch.zeros(()).long()
    for extension, given in ("iou3d_cuda", corners), ("iou3d_nms_cuda", solid):
        for name in "boxes_overlap_bev_gpu", "boxes_iou_bev_gpu":
            as_on_the_cpu(extension, name, given, given, pairs)
        for name in "nms_gpu", "nms_normal_gpu":
            assert 1 < as_on_the_cpu(extension, name, given, keep, 0.2)[-1] < 40
    for name in "boxes_aligned_overlap_bev_gpu", "paired_boxes_overlap_bev_gpu":
        as_on_the_cpu("iou3d_nms_cuda", name, solid, solid.flip(0), pairs[0])
    for name in "iou3d_boxes_overlap_bev_forward", "iou3d_boxes_iou3d_forward":
        as_on_the_cpu("_ext", name, solid, solid, pairs)
    for name, given in ("nms", corners), ("nms3d", solid):
        for kind in "", "_normal":
            as_on_the_cpu("_ext", f"iou3d_{name}{kind}_forward", given, keep, count, 0.2)
    as_on_the_cpu("_ext", "box_iou_rotated", boxes, boxes, pairs, mode_flag=1, aligned=False)
    as_on_the_cpu("_ext", "nms", corners[:, :4], scores, iou_threshold=0.2, offset=0)
    as_on_the_cpu("_ext", "nms_rotated", boxes, scores, order, boxes[order], 0.2, False)


@on_gpus
@pytest.mark.parametrize(
    "extension, finding, prefix",
    [
        ("_ext", "points_in_boxes_part_forward", "roiaware_pool3d_"),
        ("roiaware_pool3d_cuda", "points_in_boxes_gpu", ""),
    ],
)
def test_points_in_boxes_and_roi_pooling_on_a_gpu(as_on_the_cpu, extension, finding, prefix):
    boxes, feats = in_3d(random_boxes(6)), torch.randn(400, 4)
    points = torch.rand(400, 3) * torch.tensor([8, 8, 4])
    for shape in (1, 400), (1, 400, 6):
        as_on_the_cpu(extension, finding, boxes[None], points[None], torch.zeros(shape).int())
    cells = torch.zeros(6, 2, 3, 2, 4)
    for mode in 0, 1:
        buffers = cells.int(), torch.zeros(6, 2, 3, 2, 5).int(), cells
        given = boxes, points, feats, *buffers, mode
        argmax, lists, pooled = as_on_the_cpu(extension, f"{prefix}forward", *given)[3:6]
        assert pooled.any()
        as_on_the_cpu(extension, f"{prefix}backward", lists, argmax, pooled, feats * 0, mode)
    pooling = ("_ext", "roipoint_pool3d_forward") if prefix else ("roipoint_pool3d_cuda", "forward")
    buffers = torch.zeros(1, 6, 9, 7), torch.zeros(1, 6).int()
    as_on_the_cpu(*pooling, points[None], boxes[None], feats[None], *buffers)


@on_gpus
def test_voxel_ops_on_a_gpu(as_on_the_cpu):
    points, size, box = torch.rand(300, 4) * 5, [1.0, 1, 2], [0.0, 0, 0, 4, 4, 4]
    in_mmcv, cells = (points, torch.tensor(size), torch.tensor(box)), torch.zeros(300, 3).int()
    outputs = torch.zeros(40, 5, 4), torch.zeros(40, 3).int(), torch.zeros(40).int()
    caps = dict(max_points=5, max_voxels=40)
    as_on_the_cpu("_ext", "hard_voxelize_forward", *in_mmcv, *outputs, torch.tensor(0), **caps)
    as_on_the_cpu("_ext", "dynamic_voxelize_forward", *in_mmcv, cells)
    as_on_the_cpu("voxel_layer", "hard_voxelize", points, *outputs, size, box, **caps)
    cells = as_on_the_cpu("voxel_layer", "dynamic_voxelize", points, cells, size, box)[1]
    for extension, reduce in ("_ext", "max"), ("voxel_layer", "mean"):
        found = as_on_the_cpu(extension, "dynamic_point_to_voxel_forward", points, cells, reduce)
        feats, _, rows, counts = found[3:]
        given = torch.zeros(300, 4), torch.randn_like(feats), points, feats, rows, counts, reduce
        as_on_the_cpu(extension, "dynamic_point_to_voxel_backward", *given)


@pytest.mark.parametrize("weight", [None, [1.0, 2, 3]])
@pytest.mark.parametrize("kind", ["sigmoid", "softmax"])
def test_focal_loss_is_its_formula(real_device, kind, weight):
    logits = (torch.randn(40, 3, dtype=torch.float64) * 4).requires_grad_()
    background = kind == "sigmoid" and not weight
    target = torch.randint(3 + background, (40,))
    is_target = F.one_hot(target, 4)[:, :3].bool()
    if kind == "sigmoid":
        right = torch.where(is_target, logits.sigmoid(), 1 - logits.sigmoid())
        losses = -(0.7 - 0.4 * is_target.double()) * (1 - right) ** 1.5 * right.log()
    else:
        right = logits.softmax(1)[is_target][:, None]
        losses = -0.3 * (1 - right) ** 1.5 * right.log()
    weight = torch.tensor(weight or [])
    losses = losses * weight[target][:, None] if len(weight) else losses
    scores = logits.detach() if kind == "sigmoid" else logits.detach().softmax(1)
    inputs = [each.to(real_device) for each in (scores.float(), target, weight)]
    output, gradient = inputs[0].new_zeros(losses.squeeze(1).shape), torch.zeros_like(inputs[0])
    MMCV[f"{kind}_focal_loss_forward"](*inputs, output, gamma=1.5, alpha=0.3)
    MMCV[f"{kind}_focal_loss_backward"](
        *inputs, *[None] * (kind == "softmax"), gradient, gamma=1.5, alpha=0.3
    )
    assert_close(output, losses.squeeze(1))
    assert_close(gradient, torch.autograd.grad(losses.sum(), logits)[0])


def _attend_by_loops(value, shapes, starts, spots, weights):
    output = value.new_zeros(*spots.shape[:3], value.shape[3])
    for at in torch.ones(weights.shape).nonzero().tolist():
        sample, query, head, level, _ = at
        rows, columns = shapes[level].tolist()
        x, y = spots[tuple(at)] * torch.tensor([columns, rows]) - 0.5
        for cell in range(rows * columns):
            share = (1 - (x - cell % columns).abs()).relu() * (
                1 - (y - cell // columns).abs()
            ).relu()
            output[sample, query, head] += (
                weights[tuple(at)] * share * value[sample, starts[level] + cell, head]
            )
    return output.flatten(2)


def test_deformable_attention_is_its_formula(real_device):
    levels = torch.tensor([[2, 3], [1, 2]]), torch.tensor([0, 6])
    value, spots, weights = leaves = [
        each.requires_grad_()
        for each in (
            torch.randn(2, 8, 2, 3),
            torch.rand(2, 3, 2, 2, 2, 2) * 1.4 - 0.2,
            torch.rand(2, 3, 2, 2, 2),
        )
    ]
    expected = _attend_by_loops(value, *levels, spots, weights)
    inputs = [each.detach().to(real_device) for each in (value, *levels, spots, weights)]
    assert_close(MMCV["ms_deform_attn_forward"](*inputs, im2col_step=64), expected)
    gradient, found = (
        torch.randn_like(expected),
        [torch.zeros_like(each).to(real_device) for each in leaves],
    )
    MMCV["ms_deform_attn_backward"](*inputs, gradient.to(real_device), *found, im2col_step=64)
    for ours, theirs in zip(found, torch.autograd.grad(expected, leaves, gradient)):
        assert_close(ours, theirs)


@pytest.mark.parametrize("shim", PROBED, ids=lambda shim: shim.extension)
def test_a_probe_tells_a_build_that_runs_from_one_that_fails_or_does_nothing(gpu, shim):
    device = torch.device("cuda", 0)

    def fail(*args, **options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    def do_nothing(*args, **options):
        return torch.zeros(3, 3, device=device)

    assert runs_on([shim], shim.functions, device)
    assert not runs_on([shim._replace(probe=None)], shim.functions, device)
    for broken in (fail, do_nothing):
        assert not runs_on([shim], dict.fromkeys(shim.functions, broken), device)


def test_a_probe_takes_the_error_of_a_launch_that_was_not_checked(fake_gpu):
    def fail_once(*unused):
        del fake_gpu._count
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    def probe(functions, device):
        result = torch.ones(1, device=device)
        if functions is not PROBED[0].functions:
            fake_gpu._count = fail_once  # at the next kernel
        return result

    assert not runs_on([PROBED[0]._replace(probe=probe)], {}, torch.device("cuda", 0))
    assert torch.ones(1, device="cuda").item() == 1
