"""Attention, the BEV pools and focal loss. An original that returns a tensor first clears it."""

import torch

from . import Row

ones = torch.ones


def _ints(*shape, value=0):
    return torch.full(shape, value, dtype=torch.int32)


def _fused(extension, function, launches, arguments, waits=0, options=None, **others):
    def given():
        return arguments(), options or {}

    return Row(extension, function, (launches, waits), given, is_fused=True, **others)


def _attention(dtype=torch.float32):
    levels = torch.tensor([[2, 2], [1, 2]]), torch.tensor([0, 4])
    samples = (ones(shape, dtype=dtype) for shape in [(1, 3, 2, 2, 4, 2), (1, 3, 2, 2, 4)])
    return [ones(1, 6, 2, 8, dtype=dtype), *levels, *samples]


def _backward(given, gradient):
    return [*given, gradient, *map(torch.zeros_like, (given[0], *given[3:]))]


def _geometric():
    *others, spots, weights = _attention()
    return [*others, spots.long(), weights]


def _aggregation():
    levels = _ints(3, 2, 2, value=1), _ints(3, 2)
    return [ones(1, 6, 8), *levels, ones(1, 4, 5, 3, 2) / 2, ones(1, 4, 5, 3, 2, 2)]


def _cameras():
    return [*(ones(1, 2, 3, 3, 4) for _ in range(4)), ones(1, 3, 2, 3), ones(1, 3, 2, 4)]


def _intervals():
    return [_ints(1, value=3), _ints(1)]


def _pool(*shape):
    return lambda: [ones(shape), _ints(3, 4), *_intervals(), 1, 1, 2, 2]


def _rays():
    return [_ints(3), _ints(3), _ints(3), *_intervals()]


def _focal(*outputs):
    return lambda: [ones(5, 3) / 3, _ints(5).long(), ones(3), *map(ones, outputs)]


_GKA, _AGGREGATION = "GeometricKernelAttention", "deformable_aggregation_ext"
_FOCAL, _GRID = dict(gamma=2.0, alpha=0.25), (1, 1, 2, 2, 4)
ROWS = [
    _fused("_ext", "ms_deform_attn_forward", 2, _attention),
    _fused("_ext", "ms_deform_attn_backward", 1, lambda: _backward(_attention(), ones(1, 3, 16))),
    _fused(
        "_ext",
        "ms_deform_attn_backward",
        1,
        lambda: _backward(_attention(torch.float16), ones(1, 3, 16).half()),
    ),
    _fused(_GKA, "geometric_kernel_attn_cuda_forward", 2, _geometric),
    _fused(_GKA, "geometric_kernel_attn_cuda_backward", 3, lambda: [*_geometric(), ones(1, 3, 16)]),
    _fused(_AGGREGATION, "deformable_aggregation_forward", 2, _aggregation),
    _fused(
        _AGGREGATION,
        "deformable_aggregation_backward",
        1,
        lambda: _backward(_aggregation(), ones(1, 4, 8)),
    ),
    _fused("_msmv_sampling_cuda", "_ms_deform_attn_cuda_c2345_forward", 2, _cameras),
    Row(  # a launch for each level, as they are tensors of their own
        "_msmv_sampling_cuda",
        "_ms_deform_attn_cuda_c2345_backward",
        (7, 0),
        lambda: ([ones(1, 3, 4, 2), *_cameras()], {}),
    ),
    _fused("bev_pool_ext", "bev_pool_forward", 2, _pool(3, 4)),
    _fused("bev_pool_ext", "bev_pool_backward", 2, _pool(*_GRID)),
    *(
        _fused("bev_pool_ext", name, 2, _pool(*shape), project_calls=name)
        for kind in ("sum", "max")
        for name, shape in {
            f"bev_{kind}_pool_forward": (3, 4),
            f"bev_{kind}_pool_backward": _GRID,
        }.items()
    ),
    _fused(
        "bev_pool_v2_ext",
        "bev_pool_v2_forward",
        1,
        lambda: [ones(6), ones(3, 4), ones(_GRID), *_rays()],
    ),
    _fused(
        "bev_pool_v2_ext",
        "bev_pool_v2_backward",
        1,
        lambda: [ones(_GRID), ones(6), ones(3, 4), ones(6), ones(3, 4), *_rays()],
    ),
    _fused(
        "voxel_pooling_train_ext",
        "voxel_pooling_train_forward_wrapper",
        1,
        lambda: [1, 5, 4, 2, 2, 1, _ints(1, 5, 3), ones(1, 5, 4), ones(1, 2, 2, 4), _ints(1, 5, 3)],
    ),
    _fused(
        "voxel_pooling_inference_ext",
        "voxel_pooling_inference_forward_wrapper",
        1,
        lambda: [1, _ints(1, 2, 3, 2, 2, 3), ones(2, 3, 2, 2), ones(2, 4, 2, 2), ones(1, 2, 2, 4)],
    ),
    _fused("_ext", "sigmoid_focal_loss_forward", 1, _focal((5, 3)), options=_FOCAL),
    _fused("_ext", "sigmoid_focal_loss_backward", 1, _focal((5, 3)), options=_FOCAL),
    _fused("_ext", "softmax_focal_loss_forward", 1, _focal(5), options=_FOCAL),
    _fused("_ext", "softmax_focal_loss_backward", 2, _focal(5, (5, 3)), options=_FOCAL),
]
