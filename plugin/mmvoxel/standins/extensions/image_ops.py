"""mmcv's deformable convolutions and RoI align, by torchvision's."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Sequence

import torch
from torch import Tensor

from ..._native.arguments import wide_dtype
from ...errors import MissingOpError, MissingPackageError
from ..shims import Shim, by_name, fill

# The groups follow from the tensors' shapes, and `im2col_step` changes only the memory used.
_PLAIN = ("dH", "dW"), ("padH", "padW"), ("dilationH", "dilationW")
_MODULATED = ("stride_h", "stride_w"), ("pad_h", "pad_w"), ("dilation_h", "dilation_w")
_KEPT = "mmvoxel_weight_gradient"


def _torchvision() -> ModuleType:
    try:
        import torchvision
    except (ImportError, RuntimeError) as error:  # one for another torch raises either
        raise MissingPackageError(
            f"deformable convolution and RoI align need the torchvision that goes with torch "
            f"{torch.__version__}; run: pip install torchvision ({error})"
        ) from error
    return torchvision.ops


def _clear_outside(
    for_offset: Tensor, offset: Tensor, kernel: Sequence[int], options: dict[str, int]
) -> None:
    """mmcv gives no gradient a whole pixel above or left of the image, where padded taps start."""
    shape = len(offset), -1, *kernel, 2, *offset.shape[2:]
    places = []
    for axis, (stride, padding, dilation) in enumerate(zip(*_geometry(options))):
        taps = torch.arange(0, kernel[axis] * dilation, dilation, device=offset.device)
        end = offset.shape[2 + axis] * stride - padding
        outputs = torch.arange(-padding, end, stride, device=offset.device)
        start = taps.view(-1, *[1] * (3 - axis)) + outputs.view(-1, *[1] * (1 - axis))
        places.append(offset.detach().reshape(shape)[:, :, :, :, axis] + start)
    for_offset.view(shape).masked_fill_((torch.minimum(*places) <= -1).unsqueeze(4), 0)


def _geometry(options: dict[str, int]) -> list[tuple[int, int]]:
    return [(options[h], options[w]) for h, w in (_PLAIN if "dH" in options else _MODULATED)]


def _for_torchvision(*tensors: Any) -> list[Any]:
    """It has no half precision on a CPU."""
    return [x if x is None or x.is_cuda else x.to(wide_dtype(x.dtype)) for x in tensors]


@torch.no_grad()
def _convolve(options: dict[str, int], out: Tensor, *tensors: Tensor | None) -> None:
    image, weight, offset, mask, bias = _for_torchvision(*tensors)
    out.copy_(_torchvision().deform_conv2d(image, offset, weight, bias, *_geometry(options), mask))


@torch.no_grad()
def _gradients(options: dict[str, int], *tensors: Tensor | None) -> tuple[Tensor, ...]:
    """Of the image, weight, offset, mask and bias. Autograd would run the forward pass again."""
    _torchvision()
    gradient, image, weight, offset, mask = _for_torchvision(*tensors)
    geometry, taps = _geometry(options), weight.shape[2:].numel()
    return torch.ops.torchvision._deform_conv2d_backward(
        gradient.to(image.dtype),
        image,
        weight,
        offset,
        image.new_empty(len(image), 1) if mask is None else mask,
        image.new_empty(len(weight)),
        *(number for pair in geometry for number in pair),
        image.shape[1] // weight.shape[1],
        offset.shape[1] // (2 * taps),
        mask is not None,
    )


def deform_conv_forward(
    image: Tensor, weight: Tensor, offset: Tensor, out: Tensor, *scratch: Tensor, **options: int
) -> None:
    _convolve(options, out, image, weight, offset, None, None)


def deform_conv_backward_input(*tensors: Tensor, **options: int) -> None:
    image, offset, gradient, for_image, for_offset, weight, _ = tensors
    found = _gradients(options, gradient, image, weight, offset, None)
    fill([for_image, for_offset], found[:3:2])
    _clear_outside(for_offset, offset, weight.shape[2:], options)
    # torchvision has also made the weight's gradient, which the wrapper asks for next.
    vars(gradient)[_KEPT] = image, offset, found[1]


def deform_conv_backward_parameters(*tensors: Tensor, scale: float, **options: int) -> None:
    image, offset, gradient, for_weight, _, _ = tensors
    its_image, its_offset, found = vars(gradient).pop(_KEPT, (None,) * 3)
    if its_image is not image or its_offset is not offset:
        # This gradient does not depend on the weight's values.
        found = _gradients(options, gradient, image, for_weight, offset, None)[1]
    for_weight.add_(found, alpha=scale)


def modulated_deform_conv_forward(*tensors: Tensor, with_bias: bool, **options: int) -> None:
    image, weight, bias, _, offset, mask, out, _ = tensors
    _convolve(options, out, image, weight, offset, mask, bias if with_bias else None)


def modulated_deform_conv_backward(*tensors: Tensor, with_bias: bool, **options: int) -> None:
    image, weight, _, _, offset, mask, _ = tensors[:7]
    for_image, for_weight, for_bias, for_offset, for_mask, gradient = tensors[7:]
    found = _gradients(options, gradient, image, weight, offset, mask)
    fill([for_image, for_weight, for_offset, for_mask, for_bias], found[: 5 if with_bias else 4])
    _clear_outside(for_offset, offset, weight.shape[2:], options)


def _check_mode(pool_mode: int) -> None:
    if pool_mode != 1:
        raise MissingOpError(
            "mmvoxel has RoIAlign only with pool_mode='avg'; for 'max', install an mmcv with ops"
        )


@torch.no_grad()
def roi_align_forward(
    image: Tensor, rois: Tensor, out: Tensor, *argmax: Tensor, pool_mode: int, **options: Any
) -> None:
    _check_mode(pool_mode)
    size = options.pop("aligned_height"), options.pop("aligned_width")
    wide = wide_dtype(image.dtype)  # half would move a RoI
    out.copy_(_torchvision().roi_align(image.to(wide), rois.to(wide), size, **options))


@torch.no_grad()
def roi_align_backward(
    gradient: Tensor, rois: Tensor, *buffers: Tensor, pool_mode: int, **options: Any
) -> None:
    _check_mode(pool_mode)
    _torchvision()
    wide, out = wide_dtype(gradient.dtype), buffers[2]
    sizes = *gradient.shape[2:], *out.shape
    sampling = options["spatial_scale"], *sizes, options["sampling_ratio"], options["aligned"]
    out.copy_(
        torch.ops.torchvision._roi_align_backward(gradient.to(wide), rois.to(wide), *sampling)
    )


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
