"""The stand-ins that camera models need, against mmcv's CPU ops or a plain reference."""

import pytest
import torch

import mmvoxel
from op_case import floats, indices
from support import assert_close, functions_of


def _with_gradients(function, inputs):
    found = function(*inputs)
    return [found, *torch.autograd.grad(found.square().sum(), inputs)]


def _check_as_in_mmcv(results):
    expected = results()
    with mmvoxel.replace_ops("mmcv", everything=True):
        found = results()
    assert len(found) == len(expected)
    for pair in zip(found, expected):
        assert_close(*pair, 1e-4)


@pytest.mark.needs("mmcv._ext")
@pytest.mark.parametrize("kind", ["plain", "modulated", "with bias"])
def test_deformable_convolution(kind):
    from mmcv import ops

    shapes = [(2, 4, 9, 8), (2, 24, 5, 8), (2, 12, 5, 8), (6, 2, 3, 2), (6,)]
    image, offset, mask, weight, bias = (floats(torch.float32, *shape) for shape in shapes)
    geometry = (2, 1), (1, 1), (1, 2), 2, 2
    offset.data[0] = 0  # as training starts, with padded taps exactly one pixel outside
    if kind == "plain":
        inputs, function = [image, offset, weight], lambda *x: ops.deform_conv2d(*x, *geometry)
    else:
        inputs = [image, offset, mask, weight, bias][: 4 + (kind == "with bias")]
        function = lambda *x: ops.modulated_deform_conv2d(*[*x, None][:5], *geometry)  # noqa: E731
    _check_as_in_mmcv(lambda: _with_gradients(function, inputs))


@pytest.mark.needs("mmcv._ext")
@pytest.mark.parametrize("aligned, samples", [(True, 0), (False, 2)])
def test_roi_align(aligned, samples):
    from mmcv.ops import RoIAlign

    image, rois = (
        floats(torch.float32, 2, 3, 9, 8),
        torch.tensor([[1, 2.5, 1, 11, 9], [0, -4, 3, 5, 30]]),
    )
    layer = RoIAlign((3, 2), 0.5, samples, aligned=aligned)
    _check_as_in_mmcv(lambda: _with_gradients(lambda x: layer(x, rois), [image]))
    with mmvoxel.replace_ops("mmcv", everything=True), pytest.raises(
        NotImplementedError, match="'max'"
    ):
        RoIAlign(2, pool_mode="max")(image, rois)


@pytest.mark.needs("torchvision")
@pytest.mark.parametrize("is_modulated", [False, True])
def test_deformable_convolution_fills_its_buffers(mmcv_ext, allow_tf32, is_modulated):
    from torchvision.ops import deform_conv2d

    allow_tf32(False)
    shapes = [(2, 4, 9, 8), (6, 2, 3, 2), (2, 24, 5, 8), (6,), (2, 12, 5, 8)]
    inputs = [floats(torch.float32, *shape) for shape in shapes[: 5 if is_modulated else 3]]
    image, weight, offset, bias, mask = [*inputs, None, None][:5]
    expected = deform_conv2d(image, offset, weight, bias, (2, 1), (1, 1), (1, 2), mask)
    gradient, unused = torch.randn_like(expected), torch.ones(0)
    found = [torch.zeros_like(each) for each in (expected, *inputs)]
    if is_modulated:
        out, for_image, for_weight, for_offset, for_bias, for_mask = found
        options = dict(stride_h=2, stride_w=1, pad_h=1, pad_w=1, dilation_h=1, dilation_w=2)
        given = image, weight, bias, unused, offset, mask
        buffers = for_image, for_weight, for_bias, for_offset, for_mask
        mmcv_ext["modulated_deform_conv_forward"](*given, out, unused, with_bias=True, **options)
        mmcv_ext["modulated_deform_conv_backward"](
            *given, unused, *buffers, gradient, with_bias=True, **options
        )
    else:
        out, for_image, for_weight, for_offset = found
        options = dict(dH=2, dW=1, padH=1, padW=1, dilationH=1, dilationW=2)
        given = image, offset, gradient
        mmcv_ext["deform_conv_forward"](image, weight, offset, out, **options)
        mmcv_ext["deform_conv_backward_input"](
            *given, for_image, for_offset, weight, unused, **options
        )
        mmcv_ext["deform_conv_backward_parameters"](
            *given, for_weight, unused, unused, scale=1, **options
        )
    for pair in zip(found, [expected, *torch.autograd.grad(expected, inputs, gradient)]):
        assert_close(*pair, 1e-4)


@pytest.mark.needs("torchvision")
def test_roi_align_fills_its_buffers(mmcv_ext):
    from torchvision.ops import roi_align

    image, unused = floats(torch.float32, 2, 3, 9, 8), torch.ones(0)
    rois = torch.tensor([[1, 2.5, 1, 11, 9], [0, -4, 3, 5, 30]])
    sampling = dict(spatial_scale=0.5, sampling_ratio=2, aligned=True)
    expected = roi_align(image, rois, (3, 2), **sampling)
    options = dict(aligned_height=3, aligned_width=2, pool_mode=1, **sampling)
    gradient = torch.randn_like(expected)
    out, for_image = torch.zeros_like(expected), torch.zeros_like(image)
    mmcv_ext["roi_align_forward"](image, rois, out, unused, unused, **options)
    mmcv_ext["roi_align_backward"](gradient, rois, unused, unused, for_image, **options)
    assert_close(out, expected, 1e-4)
    assert_close(for_image, torch.autograd.grad(expected, image, gradient)[0], 1e-4)


@pytest.mark.needs("mmdet3d")
def test_a_half_image_does_not_round_its_rois():
    image, rois = torch.rand(1, 1, 4, 600).half(), torch.tensor([[0, 1101.4, 0, 1109.4, 8]])
    options = dict(aligned_height=2, aligned_width=2, spatial_scale=0.5, pool_mode=1, aligned=True)
    found, expected = torch.ones(1, 1, 2, 2).half(), torch.ones(1, 1, 2, 2)
    for out in (found, expected):
        functions_of("_ext")["roi_align_forward"](image.to(out.dtype), rois, out, **options)
    assert_close(found, expected, 1e-3)


@pytest.mark.needs("mmcv._ext")
@pytest.mark.parametrize("method", ["naive", "linear", "gaussian"])
def test_soft_nms_and_matching(method):
    from mmcv.ops import nms_match, soft_nms

    corners, scores = torch.rand(60, 2) * 9, torch.rand(60)
    boxes = torch.cat([corners, corners + 2 + 4 * torch.rand(60, 2)], 1)
    _check_as_in_mmcv(
        lambda: soft_nms(boxes, scores, 0.3, 0.4, 0.1, method, int(method == "linear"))
    )
    _check_as_in_mmcv(lambda: nms_match(torch.cat([boxes, scores[:, None]], 1), 0.3))


def _intervals(keys):
    lengths = keys.unique_consecutive(return_counts=True)[1].int()
    return lengths, lengths.cumsum(0).int() - lengths


@pytest.mark.parametrize("backward", ["bev_pool_v2_backward", "bev_pool_v2_backward_opt"])
def test_bev_pool_v2_sums_depth_times_feature(stand_ins, backward):
    functions = stand_ins("bev_pool_v2_ext")
    inputs = floats(torch.float32, 1, 2, 5, 3, 4), floats(torch.float32, 1, 2, 3, 4, 6)
    ranks = torch.stack([torch.randperm(120)[:70].int(), indices(0, 24, 70), indices(0, 8, 70)])
    entries, pixels, cells = ranks.long()
    products = inputs[0].flatten()[entries, None] * inputs[1].view(24, 6)[pixels]
    expected = torch.zeros(8, 6).index_add(0, cells, products).view(1, 1, 2, 4, 6)
    by_cell, by_pixel = (ranks[:, each.argsort()] for each in (cells, pixels))
    gradient, found = torch.randn_like(expected), [torch.zeros_like(x) for x in (expected, *inputs)]
    functions["bev_pool_v2_forward"](*inputs, found[0], *by_cell, *_intervals(by_cell[2]))
    functions[backward](gradient, *found[1:], *inputs, *by_pixel, *_intervals(by_pixel[1]))
    for pair in zip(found, [expected, *torch.autograd.grad(expected, inputs, gradient)]):
        assert_close(*pair)


@pytest.mark.parametrize(
    "wrong, said, on_gpu",
    [
        (0, "ranks_depth holds 9, but there are 2 depths", "a feature or a depth"),
        (1, "ranks_feat holds 9, but there are 1 pixels", "a feature or a depth"),
        (2, "ranks_bev holds 9, but there are 8 cells", "names a cell"),
        (3, "an interval holds 9", "an interval"),
    ],
)
def test_bev_pool_v2_refuses_what_is_out_of_range(stand_ins, refused, wrong, said, on_gpu):
    ranks = torch.tensor([[1], [0], [7], [1], [0]]).int()
    ranks[wrong] = 9
    given = torch.ones(2), torch.ones(1, 3), torch.zeros(8, 3), *ranks
    with refused(IndexError, said, on_gpu):
        stand_ins("bev_pool_v2_ext")["bev_pool_v2_forward"](*given)


def test_geometric_attention_weighs_whole_pixels(stand_ins):
    functions = stand_ins("GeometricKernelAttention")
    value, weights = floats(torch.float32, 2, 18, 3, 4), floats(torch.float32, 2, 5, 3, 2, 2)
    shapes, starts, pixels = [[3, 4], [2, 3]], [0, 12], indices(-1, 6, 2, 5, 3, 2, 2, 2).long()
    expected = torch.zeros(2, 5, 3, 4)
    for place in map(tuple, torch.ones_like(weights).nonzero().tolist()):
        (sample, _, head, level, _), (x, y) = place, pixels[place].clamp(min=0).tolist()
        rows, columns = shapes[level]
        key = starts[level] + min(y, rows - 1) * columns + min(x, columns - 1)
        expected[place[:3]] += weights[place] * value[sample, key, head]
    given, gradient = (
        (value, torch.tensor(shapes), torch.tensor(starts), pixels, weights),
        torch.randn(2, 5, 12),
    )
    found = functions["geometric_kernel_attn_cuda_forward"](*given, 64)
    gradients = functions["geometric_kernel_attn_cuda_backward"](*given, gradient, 64)
    expected = expected.flatten(2)
    for pair in zip(
        [found, *gradients], [expected, *torch.autograd.grad(expected, [value, weights], gradient)]
    ):
        assert_close(*pair)
