"""mmdet 1.x's `deform_conv_cuda`, which CenterPoint carries. mmcv's has the same tensors."""

from __future__ import annotations

from typing import Any, Callable

from ..shims import Functions, Shim
from . import image_ops

_PLAIN = "kW kH dW dH padW padH dilationW dilationH group deformable_group"
_MODULATED = (
    "kernel_h kernel_w stride_h stride_w pad_h pad_w dilation_h dilation_w group deformable_group "
    "with_bias"
)


def _ending_in(function: Callable[..., None], names: str) -> Callable[..., None]:
    """mmcv passes these numbers by name."""
    numbers = names.split()

    def call(*arguments: Any) -> None:
        function(*arguments[: -len(numbers)], **dict(zip(numbers, arguments[-len(numbers) :])))

    return call


_FUNCTIONS: Functions = {
    "deform_conv_forward_cuda": _ending_in(image_ops.deform_conv_forward, f"{_PLAIN} step"),
    "deform_conv_backward_input_cuda": _ending_in(
        image_ops.deform_conv_backward_input, f"{_PLAIN} step"
    ),
    "deform_conv_backward_parameters_cuda": _ending_in(
        image_ops.deform_conv_backward_parameters, f"{_PLAIN} scale step"
    ),
    "modulated_deform_conv_cuda_forward": _ending_in(
        image_ops.modulated_deform_conv_forward, _MODULATED
    ),
    "modulated_deform_conv_cuda_backward": _ending_in(
        image_ops.modulated_deform_conv_backward, _MODULATED
    ),
}
SHIMS = [Shim("deform_conv_cuda", "deformable convolution", _FUNCTIONS)]
