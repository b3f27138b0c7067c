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
    found = torch.ops.torchvision._deform_conv2d_backward(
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
    # mmcv gives no gradient there, where every padded tap starts out.
    found[2].masked_fill_(_is_outside(offset.contiguous(), weight.shape[2:], geometry), 0)
    return found


def deform_conv_forward(
    image: Tensor, weight: Tensor, offset: Tensor, out: Tensor, *scratch: Tensor, **options: int
) -> None:
    _convolve(options, out, image, weight, offset, None, None)


def deform_conv_backward_input(*tensors: Tensor, **options: int) -> None:
    image, offset, gradient, for_image, for_offset, weight, _ = tensors
    fill([for_image, for_offset], _gradients(options, gradient, image, weight, offset, None)[:3:2])


def deform_conv_backward_parameters(*tensors: Tensor, scale: float, **options: int) -> None:
    image, offset, gradient, for_weight, _, _ = tensors
    # The weight's gradient does not depend on its values.
    for_weight.add_(_gradients(options, gradient, image, for_weight, offset, None)[1], alpha=scale)


def modulated_deform_conv_forward(*tensors: Tensor, with_bias: bool, **options: int) -> None:
    image, weight, bias, _, offset, mask, out, _ = tensors
    _convolve(options, out, image, weight, offset, mask, bias if with_bias else None)


def modulated_deform_conv_backward(*tensors: Tensor, with_bias: bool, **options: int) -> None:
    image, weight, _, _, offset, mask, _ = tensors[:7]
    for_image, for_weight, for_bias, for_offset, for_mask, gradient = tensors[7:]
    found = _gradients(options, gradient, image, weight, offset, mask)
    fill([for_image, for_weight, for_offset, for_mask, for_bias], found[: 5 if with_bias else 4])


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
