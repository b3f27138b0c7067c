"""What every sparse convolution on a grid computes."""

from __future__ import annotations

import math
from typing import Any, Hashable

import torch
from torch import Tensor, nn

from ..checks import as_cap, check_shape, check_size
from ..errors import InputError
from ..ops.convolution import FrozenNorm, compute_dtype
from ..ops.kernel_map import KernelMap, identity_map
from ..ops.neighbours import SUBMANIFOLD, LayerMap
from .apply_map import convolve_rows
from .fusion import FusableConvolution
from .module import Size, WindowLayer
from .saved_weights import VARIABLE, choose_layout, converted, fitting_layouts
from .tensor import SparseConvTensor

MAX_CHANNELS = 2**16
_MOST_MASKED_TAPS = 32  # of spconv 2.1's other algorithms


class SparseConvolution(WindowLayer, FusableConvolution):
    """The base of the sparse convolutions: cross-correlation, as in torch, over the occupied cells.

    Subclasses set `ndim`, and at most one of `subm`, `transposed` and `inverse`. Their docstrings
    describe the arguments.
    """

    bias: Tensor | None
    _layout = "KRSC"  # of its weight

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable = None,
        algo: object = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size, stride, padding, dilation, indice_key, algo, record_voxel_count, name
        )
        if groups != 1:
            raise ValueError(f"groups is {groups!r}, but sparse convolution takes only 1")
        self.in_channels = as_cap("in_channels", in_channels, optional=False)
        self.out_channels = as_cap("out_channels", out_channels, optional=False)
        check_size("channels", max(self.in_channels, self.out_channels), MAX_CHANNELS)
        self.groups, self.fp32_accum = groups, fp32_accum
        self.output_padding = [0] * self.ndim
        stays = self.subm or (max(self.stride) == 1 and max(self.padding) == 0)
        self.conv1x1 = stays and max(self.kernel_size) == 1
        self.weight = nn.Parameter(torch.empty(self._weight_shape()))
        self.register_parameter(
            "bias", nn.Parameter(torch.empty(self.out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight and bias uniformly from within 1 / sqrt(taps * in_channels) of 0."""
        bound = 1 / math.sqrt(math.prod(self.kernel_size) * self.in_channels)
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def _weight_shape(self) -> tuple[int, ...]:
        return (self.out_channels, *self.kernel_size, self.in_channels)

    def _weight_by_tap(self, weight: Tensor) -> Tensor:
        """Returns the weight as (taps, in_channels, out_channels)."""
        if self.conv1x1:  # spconv reads this memory as (in, out), whatever the shape says
            return weight.reshape(1, self.in_channels, self.out_channels)
        return weight.reshape(self.out_channels, -1, self.in_channels).permute(1, 2, 0)

    def _weight_on(self, kernel_map: KernelMap, weight: Tensor) -> Tensor:
        """Returns the weight with one tap for each column of the map."""
        return self._weight_by_tap(weight)

    def _usual_layout(self, metadata: dict[str, Any]) -> str | None:
        """For a square weight, if nothing tells. spconv 2.1 made some layers `Native` on a GPU."""
        is_native = getattr(self.algo, "name", None) == "Native"
        return None if is_native or math.prod(self.kernel_size) > _MOST_MASKED_TAPS else "RSCK"

    def _convert_saved(
        self, key: str, saved: Tensor, metadata: dict[str, Any], load: object
    ) -> Tensor:
        fitting = fitting_layouts(saved, self.kernel_size, self.in_channels, self.out_channels)
        if not fitting:  # torch will name both shapes
            return saved
        layout = choose_layout(fitting, self._layout, load) or self._usual_layout(metadata)
        if self.conv1x1:  # whose memory is (in, out) in every layout
            return saved.reshape(self.weight.shape)
        if layout is None:
            raise InputError(
                f"{key} has shape {tuple(saved.shape)}, which does not tell input channels from "
                f"output channels. Set {VARIABLE}=RSKC if spconv 2.1 saved it, or RSCK if "
                "spconv 1 or mmcv did."
            )
        return converted(saved, layout, self._layout)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        key, errors = prefix + "weight", rest[-1]
        if isinstance(state_dict.get(key), Tensor):
            weight = self._convert_saved(key, state_dict[key], local_metadata, errors)
            state_dict = {**state_dict, key: weight}
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        """Convolves a sparse tensor.

        Args:
            input: a `SparseConvTensor` with (N, in_channels) features.
            add_input: a `SparseConvTensor` to add to the output. It must have the output's indices.

        Returns:
            A `SparseConvTensor` with (M, out_channels) features. Their dtype is the weight's, or
            autocast's on CUDA.
        """
        output = self.forward_fused(input)
        return output if add_input is None else output + add_input

    _plain_forward = forward

    def forward_fused(
        self,
        x: SparseConvTensor,
        norm: FrozenNorm | None = None,
        residual: Tensor | None = None,
        relu: bool = False,
    ) -> SparseConvTensor:
        """Computes relu(norm(self(x)) + residual), in one kernel where possible. It calls no hooks.

        Args:
            x: a `SparseConvTensor` with (N, in_channels) features.
            norm: the statistics and parameters of a batch norm in eval mode, or None.
            residual: (M, out_channels) features to add after the norm, or None.
            relu: whether to apply a ReLU last.

        Returns:
            A `SparseConvTensor` with (M, out_channels) features.
        """
        self._check_input(x)
        features, (weight, bias) = x.features, self._checked_parameters(x.features)
        dtype = compute_dtype(features, weight)
        if features.dtype != dtype:
            features = features.to(dtype)
        kernel_map, output = self._map_for(x)
        weights = self._weight_on(kernel_map, weight)
        output.features = convolve_rows(features, weights, kernel_map, bias, norm, residual, relu)
        return output

    def _checked_parameters(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """Checked on every call, because users can assign to them and the kernel trusts them."""
        weight, bias = self.weight, self.bias
        if features.shape[1] != self.in_channels:
            raise ValueError(
                f"the input has {features.shape[1]} features a row, but this "
                f"{type(self).__name__} has in_channels={self.in_channels}"
            )
        check_shape("weight", weight, self._weight_shape(), features)
        if bias is None:
            return weight, None
        check_shape("bias", bias, (self.out_channels,), features)
        return weight, bias.to(weight.dtype)

    def _map_for(self, x: SparseConvTensor) -> tuple[KernelMap, SparseConvTensor]:
        if self.conv1x1 and not (self.inverse and self.indice_key in x.indice_dict):
            return identity_map(x.indices), x.shadow_copy()
        if not self.inverse:
            return super()._map_for(x)
        found, output = self._find_inverted(x), x.shadow_copy()
        output.indices, output.spatial_shape = found.indices, found.spatial_shape
        return found.kernel_map.inverted(), output

    def _find_inverted(self, x: SparseConvTensor) -> LayerMap:
        key = self.indice_key
        found = x.indice_dict.get(key)
        if found is None:
            raise ValueError(
                f"no earlier layer made indice_key {key!r}; the input has {list(x.indice_dict)}. "
                "Give that key to the convolution or pool that this layer is to undo."
            )
        if found.window.kind == SUBMANIFOLD or list(found.window.kernel_size) != self.kernel_size:
            raise ValueError(
                f"indice_key {key!r} belongs to {found.window}, but this inverse convolution needs "
                f"one that makes new cells, with kernel_size={self.kernel_size}"
            )
        if found.is_outdated(if_unknown=False):
            raise ValueError(
                f"the indices under indice_key {key!r} were edited in place after its layer ran, "
                "so that layer cannot be undone; edit a clone of them"
            )
        table = found.kernel_map.table
        self._check_rows(x, found.out_indices, found.out_spatial_shape, table, "gave")
        return found

    def extra_repr(self) -> str:
        settings = f"{super().extra_repr()}, bias={self.bias is not None}"
        return f"{self.in_channels}, {self.out_channels}, {settings}"


class InMmcvLayout(SparseConvolution):
    """Holds its weight as (k, k, k, in, out), as mmcv and spconv 1 do."""

    _layout = "RSCK"

    def _weight_shape(self) -> tuple[int, ...]:
        return (*self.kernel_size, self.in_channels, self.out_channels)

    def _weight_by_tap(self, weight: Tensor) -> Tensor:
        return weight.reshape(-1, self.in_channels, self.out_channels)

    def _usual_layout(self, metadata: dict[str, Any]) -> str | None:
        """When all five sizes are equal the shape cannot tell; mmdet3d marks spconv 2's layout."""
        fits_both = len(set(self.weight.shape)) == 1
        return "KRSC" if fits_both and metadata.get("version") == 2 else "RSCK"
