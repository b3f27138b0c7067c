"""Writes a `LidarBranch` as the file that voxel_layer.h describes, or refuses it by name."""

from __future__ import annotations

import zlib
from typing import Any, Iterator, NamedTuple, Sequence

import torch
from torch import Tensor, nn

from .._native import abi
from .._native.arguments import wide_dtype
from ..checks import LARGEST_INDEX, as_cap, check_shape
from ..errors import InputError
from ..ops.convolution import allows_tf32, compute_dtype
from ..ops.grid import native_grid, unpack
from ..ops.neighbours import REGULAR, TRANSPOSED
from ..sparse import SparseSequential, fusion
from ..sparse.conv import SparseConvolution
from ..sparse.hooks import have_no_hooks
from .lidar_branch import LidarBranch
from .sparse_blocks import ResidualBlock
from .sparse_encoder import SparseEncoder
from .voxel_encoders import MeanVoxelEncoder
from .voxelization import Voxelization

MAGIC = b"MMVOXELB"
MAP_COLUMNS = 5  # of a map model's raw points, whichever its encoder keeps
_HEADER, _LAYER = abi.STRUCTS["branch_header"], abi.STRUCTS["branch_layer"]


class _Layer(NamedTuple):
    conv: Any
    norm: nn.Module | None = None
    act: nn.Module | None = None
    adds_input: bool = False


def _refusal(fault: str) -> InputError:
    return InputError(f"{fault}, so StaticBranch cannot run it; call the LidarBranch itself")


def _require_own_class(name: str, module: nn.Module, kind: type) -> None:
    if not isinstance(module, kind) or type(module).forward is not kind.forward:  # type: ignore[attr-defined]
        raise _refusal(f"{name} is a {type(module).__name__}, and not mmvoxel's {kind.__name__}")


def _layers_of(module: nn.Module) -> Iterator[_Layer]:
    if type(module) is ResidualBlock:
        first, second = (getattr(module, name) for name in module._norm_names)
        yield _Layer(module.conv1, first, module.relu)
        yield _Layer(module.conv2, second, module.relu, adds_input=True)
    elif type(module) is SparseSequential:
        for group in fusion.in_groups(module):
            yield from _layers_of(group[0]) if len(group) == 1 else [_Layer(*group)]
    else:
        yield _Layer(module)


def _arrays_of(layer: _Layer, like: Tensor) -> tuple[list[Tensor], float]:
    """Its weights, bias, mean, variance, gamma and beta, and the norm's epsilon."""
    conv, norm, act, _ = layer
    if not isinstance(conv, SparseConvolution) or type(act) not in (nn.ReLU, type(None)):
        odd = act if isinstance(conv, SparseConvolution) else conv
        raise _refusal(f"the encoder has a {type(odd).__name__}")
    _require_own_class("a layer", conv, SparseConvolution)
    if conv.ndim != 3 or conv.inverse or conv.window.kind == TRANSPOSED:
        raise _refusal(f"the encoder has a {type(conv).__name__}")
    check_shape("a layer's weight", conv.weight, conv._weight_shape(), like)
    if conv.weight.dtype != like.dtype:
        raise _refusal(f"the encoder has both {like.dtype} and {conv.weight.dtype} weights")
    zeros, ones = like.new_zeros(conv.out_channels), like.new_ones(conv.out_channels)
    frozen = (zeros, ones, ones, zeros, 0.0) if norm is None else fusion.as_frozen(conv, norm)
    if frozen is None or frozen[0].device != like.device:
        raise _refusal(f"the encoder's {norm} is not an affine batch norm with running statistics")
    bias = zeros if conv.bias is None else conv.bias.to(like.dtype)
    return [conv._weight_by_tap(conv.weight), bias, *frozen[:4]], frozen[4]


def _capacities(
    max_rows: int | Sequence[int] | None, levels: int, voxels: int, samples: int
) -> list[int]:
    """A real cloud's second level may have more rows than its first, but not twice as many."""
    if max_rows is None:
        max_rows = [voxels] + [max(2 * voxels, samples << 17)] * (levels - 1)
    given = list(max_rows) if isinstance(max_rows, Sequence) else [max_rows] * levels
    if len(given) != levels:
        raise InputError(
            f"max_rows is {max_rows!r}, but this encoder has {levels} levels: the voxels, and the "
            "outputs of each strided layer. Give one number, or one for each."
        )
    return [min(as_cap("max_rows", each, optional=False), 2**30) for each in given]


def branch_file(
    branch: LidarBranch,
    max_points: int,
    batch_size: int = 1,
    max_rows: int | Sequence[int] | None = None,
    intensity_scale: float | None = None,
) -> bytes:
    """Of `StaticBranch`'s arguments. With a scale, it prepares raw points as a map model does."""
    _require_own_class("the branch", branch, LidarBranch)
    voxelizer = branch.voxelize
    encoder: Any = branch.backbone
    _require_own_class("the voxelizer", voxelizer, Voxelization)
    _require_own_class("the voxel encoder", branch.voxel_encoder, MeanVoxelEncoder)
    _require_own_class("the backbone", encoder, SparseEncoder)
    if any(each.training for each in branch.modules()):
        raise InputError("the branch is in training mode; call its eval() first")
    if not have_no_hooks(branch.modules()):
        raise _refusal("a module of the branch has a hook, or a forward of its own")
    parts = encoder.conv_input, encoder.encoder_layers, encoder.conv_out
    layers, like = [x for part in parts for x in _layers_of(part)], next(encoder.parameters())
    arrays, epsilons = zip(*(_arrays_of(layer, like) for layer in layers))
    kept = branch.voxel_encoder.num_features or encoder.in_channels
    for given, layer in zip([kept, *(x.conv.out_channels for x in layers)], layers):
        if given != layer.conv.in_channels:
            raise InputError(f"{layer.conv} is given {given} channels; make the two agree")

    samples = as_cap("batch_size", batch_size, optional=False)
    points = as_cap("max_points", max_points, optional=False)
    caps = voxelizer.max_num_points, voxelizer.max_voxels[1]
    members, voxels = (
        [LARGEST_INDEX] * 2 if voxelizer.is_dynamic else (as_cap("a cap", x) for x in caps)
    )
    levels = 1 + sum(layer.conv.window.kind == REGULAR for layer in layers)
    capacities = iter(_capacities(max_rows, levels, samples * min(points, voxels), samples))
    dtype = compute_dtype(like, like)
    header = _HEADER(
        magic=int.from_bytes(MAGIC, "little"),
        version=abi.BRANCH_VERSION,
        samples=samples,
        max_points=points,
        point_columns=max(3 if intensity_scale is None else MAP_COLUMNS, kept),
        max_num_points=members,
        max_voxels=voxels,
        in_channels=kept,
        shape=tuple(encoder.sparse_shape),
        max_rows=next(capacities),
        dtype=abi.DTYPES[dtype],
        allow_tf32=dtype is torch.float32 and like.is_cuda and allows_tf32(),
        layer_count=len(layers),
        prepares_points=intensity_scale is not None,
        intensity_scale=intensity_scale or 0,
    )
    pieces = [bytes(native_grid(*unpack(voxelizer.grid)))]
    for (conv, _, act, adds_input), epsilon in zip(layers, epsilons):
        record = _LAYER(*conv.window, out_channels=conv.out_channels, epsilon=epsilon)
        record.max_rows = next(capacities) if conv.window.kind == REGULAR else 0
        record.relu, record.adds_input = act is not None, adds_input
        pieces.append(bytes(record))
    values = torch.cat(
        [x.detach().to(wide_dtype(dtype)).flatten() for each in arrays for x in each]
    )
    body = b"".join([*pieces, values.cpu().numpy().tobytes()])
    header.checksum = zlib.crc32(body, zlib.crc32(bytes(header)[_HEADER.samples.offset :]))
    return bytes(header) + body
