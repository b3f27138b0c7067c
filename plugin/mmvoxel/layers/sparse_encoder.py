"""SECOND's sparse 3D encoder, from voxel features to a bird's-eye-view map."""

from __future__ import annotations

from typing import Any, Hashable, Mapping, Sequence

from torch import Tensor, nn

from .._native.tracing import is_compiling
from ..checks import as_coors, as_extents, check_features
from ..errors import InputError
from ..ops.grid import check_coord_order
from ..ops.neighbours import Window
from ..ops.traced_neighbours import layer_maps, refuse_repeats
from ..sparse import SparseConvTensor, SparseSequential
from ..sparse.conv import SparseConvolution
from ..sparse.tensor import to_dense
from .sparse_blocks import EncoderConv, ResidualBlock, conv_block, submanifold

DEFAULT_NORM = {"type": "BN1d", "eps": 1e-3, "momentum": 0.01}


class SparseEncoder(nn.Module):
    """mmdet3d's `SparseEncoder`, with its arguments and state-dict keys, on the CPU and CUDA.

    Sparse 3D convolutions downsample the voxels in stages, and a last one halves z again. The
    remaining D cells along z are then folded into the channels, which gives a dense bird's-eye-view
    map. The attribute `bev_channels` is its channel count, output_channels * D.

    Args:
        in_channels: features per voxel.
        sparse_shape: the grid's size in `coord_order`, with 1 added to z.
        order: a permutation of "conv", "norm" and "act". As in mmdet3d, if "conv" is not first,
            the only effect is that the first convolution has no norm and no activation.
        norm_cfg: a dict whose `type` is "BN1d", "SyncBN", "GN" or "LN", with that norm's arguments.
        base_channels: the output channels of the first convolution.
        output_channels: the output channels of the last convolution.
        encoder_channels: for each stage, the output channels of each block.
        encoder_paddings: for each stage, the padding of each block: an int, or a triple in
            `coord_order`. Only strided blocks use it.
        block_type: "conv_module" halves the grid at the start of every stage but the first.
            "basicblock" uses residual blocks, and halves it at the end of every stage but the last.
        return_middle_feats: whether to also return each stage's `SparseConvTensor`.
        coord_order: "zyx" gives (B, C * D, Y, X), as mmdet3d does. "xyz" gives (B, C * D, X, Y),
            as MapTR and BEVFusion do.

    Example:
        >>> from mmvoxel import SparseEncoder
        >>> encoder = SparseEncoder(in_channels=4, sparse_shape=[41, 32, 16]).eval()
        >>> coors = torch.tensor([[0, 20, 5, 5], [1, 3, 30, 9]])  # sample, z, y, x
        >>> tuple(encoder(torch.ones(2, 4), coors, batch_size=2).shape)
        (2, 256, 4, 2)
    """

    def __init__(
        self,
        in_channels: int,
        sparse_shape: Sequence[int],
        order: Sequence[str] = ("conv", "norm", "act"),
        norm_cfg: Mapping[str, Any] = DEFAULT_NORM,
        base_channels: int = 16,
        output_channels: int = 128,
        encoder_channels: Sequence[Sequence[int]] = (
            (16,),
            (32, 32, 32),
            (64, 64, 64),
            (64, 64, 64),
        ),
        encoder_paddings: Sequence[Sequence[Any]] = ((1,), (1, 1, 1), (1, 1, 1), ((0, 1, 1), 1, 1)),
        block_type: str = "conv_module",
        return_middle_feats: bool = False,
        coord_order: str = "zyx",
    ) -> None:
        super().__init__()
        check_coord_order(coord_order)
        if sorted(order) != ["act", "conv", "norm"]:
            raise InputError(f"order is {order!r}, but it must hold 'conv', 'norm' and 'act'")
        if block_type not in ("conv_module", "basicblock"):
            raise InputError(f"block_type is {block_type!r}; use 'conv_module' or 'basicblock'")
        self.in_channels = in_channels
        self.sparse_shape = as_extents("sparse_shape", sparse_shape, 3, 1)
        self.output_channels = output_channels
        self.return_middle_feats = return_middle_feats
        self.coord_order = coord_order
        self._z_axis = coord_order.index("z")

        first = submanifold(in_channels, base_channels, 1)
        self.conv_input = (
            conv_block(first, norm_cfg) if order[0] == "conv" else SparseSequential(first)
        )
        self.encoder_layers = _make_stages(
            base_channels, encoder_channels, encoder_paddings, block_type == "basicblock", norm_cfg
        )
        kernel, stride = [1, 1, 1], [1, 1, 1]
        kernel[self._z_axis], stride[self._z_axis] = 3, 2
        last = EncoderConv(
            encoder_channels[-1][-1],
            output_channels,
            kernel,
            stride,
            bias=False,
            indice_key="spconv_down2",
        )
        self.conv_out = conv_block(last, norm_cfg)
        self._convolutions = [x for x in self.modules() if isinstance(x, SparseConvolution)]

        shape = self._output_shape(self.sparse_shape)
        if min(shape) < 1:
            raise InputError(self._describe_too_small(shape))
        self.bev_channels = output_channels * shape[self._z_axis]

    def _windows_by_key(self) -> dict[Hashable, Window]:
        """As the layers are now. One that was given another kernel gets its own key."""
        windows: dict[Hashable, Window] = {}
        for conv in self._convolutions:
            window = conv.window
            while windows.setdefault(conv.indice_key, window) != window:
                conv.indice_key = f"{conv.indice_key}+"
        return windows

    def _output_shape(self, shape: Sequence[int]) -> Sequence[int]:
        for window in self._windows_by_key().values():
            if min(shape) >= 1:
                shape = window.output_shape(shape)
        return shape

    def _describe_too_small(self, output_shape: Sequence[int]) -> str:
        axis = output_shape.index(min(output_shape))
        trial = [2**30] * 3
        trial[axis] = self.sparse_shape[axis]
        while min(self._output_shape(trial)) < 1:
            trial[axis] += 1
        name = "depth (z)" if axis == self._z_axis else f"size along {self.coord_order[axis]}"
        return (
            f"sparse_shape {self.sparse_shape} in {self.coord_order} order shrinks to nothing in "
            f"this encoder: its {name} is {self.sparse_shape[axis]}, and the least that works is "
            f"{trial[axis]}. Use finer voxels, a larger range, fewer stages or more padding."
        )

    def forward(
        self, voxel_features: Tensor, coors: Tensor, batch_size: int, sizes: object = None
    ) -> Any:
        """Encodes a batch of voxels as a bird's-eye-view map.

        Args:
            voxel_features: (M, in_channels): the voxels of all samples, concatenated.
            coors: (M, 4): the sample index, then the cell in `coord_order`. No row may repeat.
            batch_size: the number of samples B, including empty ones.
            sizes: ignored. MapTR passes it.

        Returns:
            The map: (B, bev_channels, Y, X) for "zyx", or (B, bev_channels, X, Y) for "xyz", where
            Y and X are the downsampled sizes. With `return_middle_feats`, a pair of the map and a
            list of each stage's `SparseConvTensor`.
        """
        samples = batch_size if is_compiling() else int(batch_size)
        x, stages = self._as_sparse(voxel_features, coors, samples), []
        self._add_tables(x)
        x = self.conv_input(x)
        for stage in self.encoder_layers:
            x = stage(x)
            if self.return_middle_feats:
                stages.append(x)
        x = self.conv_out(x)
        plane = [column for column in (1, 2, 3) if column != 1 + self._z_axis]
        layout = [0, -1, 1 + self._z_axis, *plane]  # (B, C, D, Y, X), or (B, C, D, X, Y)
        volume = to_dense(x.features, x.indices, [x.batch_size, *x.spatial_shape], layout)
        bev = volume.flatten(1, 2)  # (B, C * D, Y, X), or (B, C * D, X, Y)
        return (bev, stages) if self.return_middle_feats else bev

    def _as_sparse(self, features: Tensor, coors: Tensor, batch_size: int) -> SparseConvTensor:
        check_features("voxel_features", features)
        if features.shape[1] != self.in_channels:
            raise InputError(
                f"the voxels have {features.shape[1]} features, but in_channels is "
                f"{self.in_channels}; make it match the columns that the points are loaded with"
            )
        device = next(self.parameters()).device
        if features.device != device:
            raise ValueError(f"the voxels are on {features.device}, but the encoder is on {device}")
        if coors.is_floating_point():  # mmdet3d takes these too
            coors = coors.int()
        indices = as_coors(coors, (features.shape[0], 4), features)
        return SparseConvTensor(features, indices, self.sparse_shape, batch_size)

    def _add_tables(self, x: SparseConvTensor) -> None:
        """Builds all layers' neighbour tables together, with one wait for the device."""
        hint = (
            f"That shape is the encoder's sparse_shape. It reads cells as {self.coord_order}; the "
            "voxelizer needs the same coord_order and grid."
        )
        windows = self._windows_by_key()
        found = layer_maps(
            x.indices, x.batch_size, x.spatial_shape, tuple(windows.values()), True, hint
        )
        refuse_repeats(found[0])
        x.indices = found[0].indices  # a copy, if they were made in inference mode
        x.indice_dict.update(zip(windows, found))


def _make_stages(
    width: int,
    channels: Sequence[Sequence[int]],
    paddings: Sequence[Sequence[Any]],
    residual: bool,
    norm_cfg: Mapping[str, Any],
) -> SparseSequential:
    if (
        not channels
        or len(paddings) < len(channels)
        or not all(0 < len(widths) <= len(pads) for widths, pads in zip(channels, paddings))
    ):
        raise InputError(
            f"encoder_paddings is {paddings!r}, but it needs an entry for each block of "
            f"encoder_channels {channels!r}"
        )
    stages, level = SparseSequential(), 1
    for stage, widths in enumerate(channels):
        halving_block = len(widths) - 1 if residual else 0
        halves = stage < len(channels) - 1 if residual else stage > 0
        blocks: list[nn.Module] = []
        for block, (new_width, padding) in enumerate(zip(widths, paddings[stage])):
            if halves and block == halving_block:
                level += 1
                conv = EncoderConv(
                    width, new_width, 3, 2, padding, bias=False, indice_key=f"spconv{level}"
                )
                blocks.append(conv_block(conv, norm_cfg))
            elif not residual:
                blocks.append(conv_block(submanifold(width, new_width, level), norm_cfg))
            elif new_width == width:
                blocks.append(ResidualBlock(width, norm_cfg, level))
            else:
                raise InputError(
                    f"encoder_channels[{stage}][{block}] is {new_width}, but a residual block "
                    f"keeps the width that it is given, {width}"
                )
            width = new_width
        stages.add_module(f"encoder_layer{stage + 1}", SparseSequential(*blocks))
    return stages
