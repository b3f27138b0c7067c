"""mmcv's deformable convolutions and RoI align, by torchvision's."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any, Sequence

import torch
from torch import Tensor

from ..._native.arguments import wide_dtype
from ...errors import MissingOpError, MissingPackageError
from ..shims import Shim, by_name, fill, gradients_of

# The groups follow from the tensors' shapes, and `im2col_step` changes only the memory used.
_PLAIN = ("dH", "dW"), ("padH", "padW"), ("dilationH", "dilationW")
_MODULATED = ("stride_h", "stride_w"), ("pad_h", "pad_w"), ("dilation_h", "dilation_w")


def _torchvision() -> ModuleType:
    try:
        import torchvision
    except (ImportError, RuntimeError) as error:  # one for another torch raises either
        raise MissingPackageError(
            f"deformable convolution and RoI align need the torchvision that goes with torch "
            f"{torch.__version__}; run: pip install torchvision ({error})"
        ) from error
    return torchvision.ops


def _is_outside(offset: Tensor, kernel: Sequence[int], geometry: Sequence[Sequence[int]]) -> Tensor:
    """For each offset, whether its sample lies a whole pixel above or left of the image."""
    by_tap = offset.view(len(offset), -1, *kernel, 2, *offset.shape[2:])
    places = []
    for axis, (stride, padding, dilation) in enumerate(zip(*geometry)):
        taps, outputs = (
            torch.arange(n[axis], device=offset.device) for n in (kernel, offset.shape[2:])
        )
        start = (
            taps.view(-1, *[1] * (3 - axis)) * dilation
            + outputs.view(-1, *[1] * (1 - axis)) * stride
        )
        places.append(by_tap[:, :, :, :, axis] + (start - padding))
    return (torch.minimum(*places) <= -1).unsqueeze(4).expand_as(by_tap).reshape(offset.shape)


def _convolve(
    options: dict[str, int],
    image: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    geometry = [(options[h], options[w]) for h, w in (_PLAIN if mask is None else _MODULATED)]
    if offset.requires_grad:  # mmcv gives no gradient there, where every padded tap starts out
        is_outside = _is_outside(offset.detach().contiguous(), weight.shape[2:], geometry)
        offset = torch.where(is_outside, offset.detach(), offset)
    tensors = [image, offset, weight, bias, mask]
    if not image.is_cuda:
        tensors = [x if x is None else x.to(wide_dtype(x.dtype)) for x in tensors]
    return _torchvision().deform_conv2d(*tensors[:4], *geometry, tensors[4])


@torch.no_grad()
def deform_conv_forward(
    image: Tensor, weight: Tensor, offset: Tensor, out: Tensor, *scratch: Tensor, **options: int
) -> None:
    out.copy_(_convolve(options, image, weight, offset))


def deform_conv_backward_input(*tensors: Tensor, **options: int) -> None:
    image, offset, gradient, for_image, for_offset, weight, _ = tensors
    found = gradients_of(functools.partial(_convolve, options), [image, weight, offset], gradient)
    fill([for_image, for_offset], found[::2])


def deform_conv_backward_parameters(*tensors: Tensor, scale: float, **options: int) -> None:
    image, offset, gradient, for_weight, _, _ = tensors
    forward = functools.partial(_convolve, options, image.detach(), offset=offset.detach())
    for_weight.add_(gradients_of(forward, [for_weight], gradient)[0], alpha=scale)  # it is linear


@torch.no_grad()
def modulated_deform_conv_forward(*tensors: Tensor, with_bias: bool, **options: int) -> None:
    image, weight, bias, _, offset, mask, out, _ = tensors
    out.copy_(_convolve(options, image, weight, offset, mask, bias if with_bias else None))


def modulated_deform_conv_backward(*tensors: Tensor, with_bias: bool, **options: int) -> None:
    image, weight, bias, _, offset, mask, _ = tensors[:7]
    for_image, for_weight, for_bias, for_offset, for_mask, gradient = tensors[7:]
    inputs = [image, weight, offset, mask]
    if with_bias:
        inputs.append(bias)
    found = gradients_of(functools.partial(_convolve, options), inputs, gradient)
    fill([for_image, for_weight, for_offset, for_mask, for_bias], found)


def _align(
    image: Tensor,
    rois: Tensor,
    aligned_height: int,
    aligned_width: int,
    pool_mode: int,
    **options: Any,
) -> Tensor:
    if pool_mode != 1:
        raise MissingOpError(
            "mmvoxel has RoIAlign only with pool_mode='avg'; for 'max', install an mmcv with ops"
        )
    size, wide = (aligned_height, aligned_width), wide_dtype(image.dtype)  # half would move a RoI
    return _torchvision().roi_align(image.to(wide), rois.detach().to(wide), size, **options)


@torch.no_grad()
def roi_align_forward(
    image: Tensor, rois: Tensor, out: Tensor, *argmax: Tensor, **options: Any
) -> None:
    out.copy_(_align(image, rois, **options))


def roi_align_backward(gradient: Tensor, rois: Tensor, *buffers: Tensor, **options: Any) -> None:
    forward = functools.partial(_align, rois=rois, **options)
    fill(buffers[2:], gradients_of(forward, buffers[2:], gradient))  # it is linear


_FUNCTIONS = by_name(
    deform_conv_forward,
    deform_conv_backward_input,
    deform_conv_backward_parameters,
    modulated_deform_conv_forward,
    modulated_deform_conv_backward,
    roi_align_forward,
    roi_align_backward,
)
SHIMS = [Shim("_ext", "deformable convolution, RoI align", _FUNCTIONS, _FUNCTIONS)]
