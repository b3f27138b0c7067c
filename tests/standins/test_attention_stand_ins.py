"""The stand-ins on deformable attention, against torch's grid_sample."""

import pytest
import torch
from torch.nn import functional as F

from op_case import floats
from support import assert_close

SHAPES, STARTS = torch.tensor([[3, 4], [2, 3]]), torch.tensor([0, 12])


def _spots(*shape):
    return (1.4 * torch.rand(shape) - 0.2).requires_grad_()


def _sampled(cells, shape, spots, align_corners=False):
    """(B, rows * columns, C) at (B, Q, P, 2) gives (B, Q, P, C)."""
    maps = cells.transpose(1, 2).reshape(len(cells), -1, *shape)
    return F.grid_sample(maps, 2 * spots - 1, align_corners=align_corners).permute(0, 2, 3, 1)


def _check(found, expected, inputs, gradient):
    wanted = [expected, *torch.autograd.grad(expected, inputs, gradient)]
    assert len(found) == len(wanted)
    for pair in zip(found, wanted):
        assert_close(*pair)


def _through_mmcv(functions, values, spots, weights, gradient, levels=1):
    given = values, SHAPES[:levels], STARTS[:levels], spots, weights
    buffers = [torch.zeros_like(each) for each in (values, spots, weights)]
    functions["ms_deform_attn_backward"](*given, gradient, *buffers, im2col_step=64)
    return [functions["ms_deform_attn_forward"](*given, im2col_step=64), *buffers]


def test_more_levels_than_shapes_are_read_as_mmcvs_kernel_reads_them(mmcv_ext):
    inputs = floats(torch.float32, 2, 12, 1, 5), _spots(2, 3, 1, 4, 2, 2), _spots(2, 3, 1, 4, 2)
    values, spots, weights = inputs
    sampled = _sampled(values[:, :, 0], (3, 4), spots.flatten()[:24].view(2, 3, 2, 2))
    expected = (sampled * weights.flatten()[:12].view(2, 3, 2, 1)).sum(2)
    gradient = torch.randn_like(expected)
    _check(_through_mmcv(mmcv_ext, *inputs, gradient), expected, inputs, gradient)


def test_fewer_levels_than_shapes_are_refused(mmcv_ext):
    spots, weights, gradient = _spots(1, 3, 1, 1, 2, 2), _spots(1, 3, 1, 1, 2), torch.ones(1, 3, 5)
    with pytest.raises(ValueError, match="shapes has shape"):
        _through_mmcv(mmcv_ext, torch.ones(1, 18, 1, 5), spots, weights, gradient, levels=2)


def test_a_level_past_the_keys_is_refused(mmcv_ext, refused):
    spots, weights, gradient = _spots(1, 3, 1, 1, 2, 2), _spots(1, 3, 1, 1, 2), torch.ones(1, 3, 5)
    with refused(ValueError, "3 x 4 cells from key 0, but there are 11 keys", "past the last key"):
        _through_mmcv(mmcv_ext, torch.ones(1, 11, 1, 5), spots, weights, gradient)


def test_deformable_aggregation_sums_over_points_cameras_and_scales(stand_ins):
    functions = stand_ins("deformable_aggregation_ext")
    inputs = floats(torch.float32, 2, 54, 6), _spots(2, 4, 5, 3, 2), _spots(2, 4, 5, 3, 2, 2)
    feats, spots, weights = inputs
    shapes, starts = SHAPES.repeat(3, 1, 1).int(), (STARTS + 18 * torch.arange(3)[:, None]).int()
    expected = 0
    for camera in range(3):
        at = spots[:, :, :, camera]
        is_inside = ((at > 0) & (at < 1)).all(3, keepdim=True)
        for scale, (rows, columns) in enumerate(SHAPES.tolist()):
            cells = feats.narrow(1, int(starts[camera, scale]), rows * columns)
            weight = weights[:, :, :, camera, scale].repeat_interleave(3, 3) * is_inside
            expected = expected + (_sampled(cells, (rows, columns), at) * weight).sum(2)
    given, gradient = (feats, shapes, starts, spots, weights), torch.randn_like(expected)
    buffers = [torch.zeros_like(each) for each in inputs]
    functions["deformable_aggregation_backward"](*given, gradient, *buffers)
    found = functions["deformable_aggregation_forward"](*given)
    _check([found, *buffers], expected, inputs, gradient)


@pytest.mark.parametrize("name, count", [("c2345", 4), ("c23456", 5)])
def test_sparsebev_samples_one_camera_for_each_point(stand_ins, name, count):
    functions = stand_ins("_msmv_sampling_cuda")
    levels = [floats(torch.float32, 2, 3, 6 - at, 7 - at, 4) for at in range(count)]
    cameras = torch.randint(3, (2, 5, 2, 1))
    spots = torch.cat([_spots(2, 5, 2, 2), cameras / 2], 3)
    weights, expected = _spots(2, 5, 2, count), 0
    for at, maps in enumerate(levels):
        for camera, cells in enumerate(maps.flatten(2, 3).unbind(1)):
            sampled = _sampled(cells, maps.shape[2:4], spots[..., :2], align_corners=True)
            expected = expected + sampled * weights[..., at, None] * (cameras == camera)
    inputs, gradient = [*levels, spots, weights], torch.randn(2, 5, 4, 2)
    found = functions[f"_ms_deform_attn_cuda_{name}_forward"](*inputs)
    gradients = functions[f"_ms_deform_attn_cuda_{name}_backward"](gradient, *inputs)
    _check([found, *gradients], expected.transpose(2, 3), inputs, gradient)
