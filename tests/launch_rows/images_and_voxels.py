"""Deformable convolution on two images, RoI align, and the classic voxel functions."""

import torch

from . import Row

ones = torch.ones
IMAGE, WEIGHT, OUT, UNUSED = ones(2, 4, 5, 5), ones(6, 4, 3, 3), ones(2, 6, 5, 5), ones(0)
OFFSET, MASK, BIAS = ones(2, 18, 5, 5), ones(2, 9, 5, 5), ones(6)
PLAIN = dict(dH=1, dW=1, padH=1, padW=1, dilationH=1, dilationW=1)
MODULATED = dict(stride_h=1, stride_w=1, pad_h=1, pad_w=1, dilation_h=1, dilation_w=1, with_bias=1)
ALIGN = dict(aligned_height=5, aligned_width=5, spatial_scale=1.0, sampling_ratio=2, aligned=True)
ROIS, INPUTS = torch.tensor([[0.0, 0, 0, 3, 3]] * 2), (IMAGE, WEIGHT, BIAS, UNUSED, OFFSET, MASK)
POINTS, CELLS, COUNTS = torch.rand(9, 4), ones(9, 3).int(), ones(9).int()
GRID = ones(3) / 4, torch.tensor([0.0, 0, 0, 1, 1, 1])


def _image(function, launches, in_torchvision, *tensors, **options):
    return Row(
        "_ext", function, (launches, 0), lambda: (tensors, options), in_torchvision=in_torchvision
    )


def _voxel(function, original, *arguments, **others):
    return Row("_ext", function, original, lambda: (arguments, {}), **others)


ROWS = [
    _image("deform_conv_forward", 6, 7, IMAGE, WEIGHT, OFFSET, OUT, **PLAIN),
    _image("modulated_deform_conv_forward", 8, 7, *INPUTS, OUT, UNUSED, **MODULATED),
    _image(
        "modulated_deform_conv_backward",
        *(14, 22, *INPUTS, UNUSED, IMAGE, WEIGHT, BIAS, OFFSET, MASK, OUT),
        **MODULATED,
    ),
    _image(  # with the 6 of the call that follows, whose work this one does
        "deform_conv_backward_input",
        5 + 6,
        16,
        IMAGE,
        OFFSET,
        OUT,
        IMAGE,
        OFFSET,
        WEIGHT,
        UNUSED,
        **PLAIN,
    ),
    _image(
        "deform_conv_backward_parameters",
        *(6, 16, IMAGE, OFFSET, OUT, WEIGHT, UNUSED, UNUSED),
        **dict(PLAIN, scale=1),
    ),
    _image("roi_align_forward", 1, 1, IMAGE, ROIS, IMAGE, pool_mode=1, **ALIGN),
    _image("roi_align_backward", 1, 1, IMAGE, ROIS, UNUSED, UNUSED, IMAGE, pool_mode=1, **ALIGN),
    _voxel(
        "hard_voxelize_forward",
        (11, 1),
        *(POINTS, *GRID, ones(9, 5, 4), CELLS, COUNTS, ones(()).long(), 5, 9),
        on_cpu=(1, 2, 6),
    ),
    Row(
        "voxel_layer",
        "hard_voxelize",
        (11, 1),
        lambda: ((POINTS, ones(9, 5, 4), CELLS, COUNTS, *map(torch.Tensor.tolist, GRID), 5, 9), {}),
    ),
    Row(
        "voxel_layer",
        "dynamic_voxelize",
        (1, 1),
        lambda: ((POINTS, CELLS, *map(torch.Tensor.tolist, GRID)), {}),
    ),
    _voxel("dynamic_voxelize_forward", (1, 0), POINTS, *GRID, CELLS, on_cpu=(1, 2)),
    _voxel("dynamic_point_to_voxel_forward", (20, 2), POINTS, CELLS, "max"),
    _voxel(
        "dynamic_point_to_voxel_backward",
        (4, 0),
        *(POINTS, POINTS, POINTS, POINTS, COUNTS, COUNTS, "max"),
    ),
]
