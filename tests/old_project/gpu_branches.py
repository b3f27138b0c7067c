"""Layers that act otherwise on a GPU, one of each kind that projects have. Results are the same."""

import torch
from flash_attn.flash_attn_interface import flash_attn_unpadded_kvpacked_func
from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch
from mmcv.utils import ext_loader
from torch.cuda.amp import custom_bwd, custom_fwd
from torch.nn import functional as F
from torch.nn.parallel._functions import _get_stream

kernels = ext_loader.load_ext("_ext", ["ms_deform_attn_forward", "ms_deform_attn_backward"])


class AttentionInFloat32(torch.autograd.Function):
    @staticmethod
    @custom_fwd(cast_inputs=torch.float32)
    def forward(ctx, *inputs):
        ctx.save_for_backward(*inputs)
        return kernels.ms_deform_attn_forward(*inputs, im2col_step=64)

    @staticmethod
    @custom_bwd
    def backward(ctx, gradient):
        inputs = ctx.saved_tensors
        value, spots, weights = (torch.zeros_like(inputs[each]) for each in (0, 3, 4))
        kernels.ms_deform_attn_backward(
            *inputs, gradient.contiguous(), value, spots, weights, im2col_step=64
        )
        return value, None, None, spots, weights


def sample(features, spots):
    """By the project's own wrapper of mmcv's kernel, as in BEVFormer and its kin."""
    value, spots = features[:, :, None].contiguous(), spots[:, :, None, None, None]
    weights = spots.new_ones(spots.shape[:-1])
    shapes = torch.tensor([[4, 4]], device=value.device)
    if torch.cuda.is_available() and value.is_cuda:
        print("sampled by the kernel")
        starts = shapes.new_zeros(1, device="cuda")
        return AttentionInFloat32.apply(value, shapes, starts, spots, weights)
    return multi_scale_deformable_attn_pytorch(value, shapes, spots, weights)


def attend(features):
    """Behind both kinds of check, as in StreamPETR and CenterPoint."""
    assert features.is_cuda
    if not features.is_cuda:
        raise NotImplementedError
    batch, length, _ = features.shape
    queries = features.flatten(0, 1)[:, None]
    starts = torch.arange(0, (batch + 1) * length, length, dtype=torch.int32, device="cuda")
    pairs = torch.stack([queries, queries], 1)
    found = flash_attn_unpadded_kvpacked_func(queries, pairs, starts, starts, length, length, 0.0)
    return found.view_as(features)


@torch.jit.script
def centred(features):
    return features - features.mean(1, keepdim=True)


def mark_quadrants(features, spots):
    """With tensors that torch makes on its input's device, as in TransFusion."""
    quadrants = ((spots > 0.5) * spots.new([1, 2])).sum(-1).long()
    return features + F.one_hot(quadrants, features.shape[-1])


def replayably(layer, features):
    """Keeps the GPU's random state, as the copy of torch's checkpoint in SparseBEV does."""
    gpus = [features.get_device()] if torch.cuda._initialized and features.is_cuda else []
    with torch.random.fork_rng(devices=gpus):
        return layer(features)


def send(tensor, beside):
    """On a second stream, as the copy of mmcv's Scatter in CenterPoint does."""
    if not beside.is_cuda:
        return tensor
    stream = _get_stream(beside.get_device())
    with torch.cuda.stream(stream):
        tensor = tensor.cuda(beside.get_device(), non_blocking=True)
    torch.cuda.current_stream().wait_stream(stream)
    tensor.record_stream(torch.cuda.current_stream())
    return tensor
