"""For each op, a way to call it in mmvoxel and in every peer that is installed."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
from typing import Any, Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from mmvoxel import LidarBranch, SparseEncoder, StaticBranch, ops

from .detector_ops import DETECTOR_OPS
from .peers import OURS, TORCH, Contenders, find
from .plain_torch import TorchVoxelizer, scatter_mean
from .point_ops import POINT_OPS
from .spconv_encoder import in_library
from .workloads import Workload

SPARSE_LIBRARIES = {"spconv": "spconv", "triton": "spconv_triton"}
SCATTER_CHANNELS = 64
MAPTR_ENCODER: dict[str, Any] = dict(
    in_channels=5,
    sparse_shape=[41, 600, 300],
    block_type="basicblock",
    encoder_channels=((16, 16, 32), (32, 32, 64), (64, 64, 128), (128, 128)),
    encoder_paddings=((0, 0, 1), (0, 0, 1), (0, 0, (0, 1, 1)), (0, 0)),
)


def _sparse_libraries(device: torch.device) -> dict[str, str]:
    """The packages that are installed and run there. spconv has builds without CUDA."""
    if device.type == "cpu":
        usable = ["spconv"]
    elif find("CPU_ONLY_BUILD", "spconv.cppconstants"):
        usable = ["triton"]
    else:
        usable = ["triton", "spconv"]
    packages = {name: SPARSE_LIBRARIES[name] for name in usable}
    return {name: each for name, each in packages.items() if find("SubMConv3d", f"{each}.pytorch")}


def _mmcv(work: Workload, max_num_points: int) -> Any:
    size, box = list(work.grid.voxel_size), list(work.grid.point_cloud_range)
    return find("Voxelization", "mmcv.ops")(size, box, max_num_points, work.max_voxels)


def _hard_peers(work: Workload, cloud: Tensor) -> dict[str, Callable[[], Any]]:
    size, box = list(work.grid.voxel_size), list(work.grid.point_cloud_range)
    caps: dict[str, Any] = dict(max_num_points=work.max_num_points, max_voxels=work.max_voxels)
    numba = find("VoxelGenerator", "mmdet3d.core.voxel", "mmdet3d.models.task_modules.voxel")

    def with_numba() -> Any:
        generate = numba(size, box, **caps).generate
        return lambda points: tuple(map(torch.from_numpy, generate(points.numpy())))

    peers: dict[str, Callable[[], Any]] = {
        TORCH: lambda: functools.partial(TorchVoxelizer(work.grid, cloud.device).hard, **caps)
    }
    if find("Voxelization", "mmcv.ops"):
        peers["mmcv"] = lambda: _mmcv(work, work.max_num_points)
    for name, package in _sparse_libraries(cloud.device).items():
        voxelizer = find("PointToVoxel", f"{package}.pytorch.utils")
        sizes = cloud.shape[1], work.max_voxels, work.max_num_points
        peers[name] = functools.partial(voxelizer, size, box, *sizes, cloud.device)
    if numba and not cloud.is_cuda:
        peers["numba"] = with_numba
    return peers


def _over_batch(make: Callable[[], Any], clouds: Sequence[Tensor], coors_at: int) -> Any:
    """A peer takes one cloud, so a batch is a loop, a pad and a cat, as in the detectors."""
    single = make()
    if len(clouds) == 1:
        return lambda: single(clouds[0])

    def run() -> list[Tensor]:
        results = [list(single(cloud)) for cloud in clouds]
        for sample, result in enumerate(results):
            result[coors_at] = F.pad(result[coors_at], (1, 0), value=sample)
        return [torch.cat(column) for column in zip(*results)]

    return run


def _as_input(clouds: list[Tensor]) -> Any:
    return clouds[0] if len(clouds) == 1 else clouds


def hard(work: Workload, clouds: list[Tensor], op: Any = ops.hard_voxelize) -> Contenders:
    arguments = (_as_input(clouds), work.grid, work.max_num_points, work.max_voxels)
    peers = _hard_peers(work, clouds[0]).items()
    return {
        OURS: lambda: functools.partial(op, *arguments),
        **{name: functools.partial(_over_batch, make, clouds, 1) for name, make in peers},
    }


def mean(work: Workload, clouds: list[Tensor]) -> Contenders:
    def then_average(make: Callable[[], Any]) -> Any:
        voxelize = make()

        def run() -> tuple[Tensor, ...]:
            voxels, coors, counts = voxelize()
            return voxels.sum(1) / counts[:, None], coors, counts

        return run

    return {
        name: make if name == OURS else functools.partial(then_average, make)
        for name, make in hard(work, clouds, ops.mean_voxelize).items()
    }


def dynamic(work: Workload, clouds: list[Tensor]) -> Contenders:
    def contender(single: Callable[[Tensor], Tensor]) -> Any:
        return lambda: _over_batch(lambda: lambda cloud: [single(cloud)], clouds, 0)

    found = {
        OURS: lambda: lambda: [ops.dynamic_voxelize(_as_input(clouds), work.grid)],
        TORCH: contender(TorchVoxelizer(work.grid, clouds[0].device).dynamic),
    }
    if find("Voxelization", "mmcv.ops"):
        found["mmcv"] = contender(_mmcv(work, -1))
    return found


def scatter(work: Workload, clouds: list[Tensor]) -> Contenders:
    coors = ops.dynamic_voxelize(_as_input(clouds), work.grid)
    generator = torch.Generator().manual_seed(0)
    feats = torch.randn(len(coors), SCATTER_CHANNELS, generator=generator).to(coors.device)
    found: Contenders = {
        OURS: lambda: lambda: ops.dynamic_scatter(feats, coors, "mean"),
        TORCH: lambda: lambda: scatter_mean(feats, coors),
    }
    in_mmcv = find("dynamic_scatter", "mmcv.ops")
    if in_mmcv and coors.is_cuda:
        found["mmcv"] = lambda: lambda: in_mmcv(feats, coors, "mean")
    return found


def encoder(
    work: Workload, clouds: list[Tensor], half: bool = False, step: bool = False
) -> Contenders:
    """The forward pass in eval mode, or with `step`, the forward and backward pass in training.

    With `half`, eval mode uses a float16 model, because spconv ignores autocast there, and training
    runs under autocast.
    """
    means, coors, _ = ops.mean_voxelize(clouds, work.grid, work.max_num_points, work.max_voxels)
    dtype = torch.float16 if half and not step else torch.float32
    means, autocast = means.to(dtype), torch.autocast if half else contextlib.nullcontext
    torch.manual_seed(0)
    ours = SparseEncoder(**MAPTR_ENCODER)
    encoders: dict[str, Any] = {OURS: copy.deepcopy(ours)}
    if means.is_cuda or not step:  # spconv's backward pass needs a GPU
        for name, package in _sparse_libraries(means.device).items():
            encoders[name] = in_library(importlib.import_module(f"{package}.pytorch"), ours)

    def run(module: Any) -> list[Tensor]:
        if not step:
            return [module(means, coors, len(clouds))]
        with torch.enable_grad():
            with autocast(means.device.type):
                bev = module(means, coors, len(clouds))
            torch.autograd.grad(bev, list(module.parameters()), bev.detach())
        return [bev.detach()]

    def contender(module: Any) -> Any:
        module.to(means.device, dtype).train(step)
        return lambda: functools.partial(run, module)

    return {name: contender(module) for name, module in encoders.items()}


def _replayed(call: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
    """On a GPU, as a CUDA graph."""
    if device.type != "cuda":
        return call
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = call()

    def replay(kept_alive: Any) -> Any:
        graph.replay()
        return results

    return functools.partial(replay, call)


def padded_mean(work: Workload, clouds: list[Tensor]) -> Contenders:
    arguments = clouds, work.grid, work.max_num_points, work.max_voxels
    call = functools.partial(ops.mean_voxelize_padded, *arguments)
    return {OURS: lambda: _replayed(call, clouds[0].device), "eager": lambda: call}


def branch(work: Workload, clouds: list[Tensor], dtype: torch.dtype = torch.float32) -> Contenders:
    """From points to the map, by a StaticBranch and by the LidarBranch that it is made of."""
    grid, device = work.grid, clouds[0].device
    voxelize = dict(voxel_size=grid.voxel_size, point_cloud_range=grid.point_cloud_range)
    caps = dict(max_num_points=work.max_num_points, max_voxels=work.max_voxels)
    torch.manual_seed(0)
    eager = LidarBranch({**voxelize, **caps}, MAPTR_ENCODER).to(device, dtype).eval()

    def static() -> Any:
        call = StaticBranch(eager, len(clouds[0]), len(clouds))
        return _replayed(lambda: call(clouds), device)

    return {OURS: static, "eager": lambda: lambda: [eager(clouds)]}


ENCODER_OPS: dict[str, Callable[..., Contenders]] = {
    "branch": branch,
    "branch16": functools.partial(branch, dtype=torch.float16),
    "encoder": encoder,
    "step": functools.partial(encoder, step=True),
    "encoder16": functools.partial(encoder, half=True),
    "step16": functools.partial(encoder, half=True, step=True),
}
GPU_ONLY_OPS = ("encoder16", "step16", "branch16", "padded")
OPS: dict[str, Callable[..., Contenders]] = {
    "hard": hard,
    "mean": mean,
    "padded": padded_mean,
    "dynamic": dynamic,
    "scatter": scatter,
    **ENCODER_OPS,
    **POINT_OPS,
    **{name: contenders for name, (_, contenders) in DETECTOR_OPS.items()},
}
