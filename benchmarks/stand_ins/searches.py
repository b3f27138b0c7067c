"""Sampling, searches and what goes with them, with the buffers that their wrappers make."""

from __future__ import annotations

import functools
from typing import Any, Callable, Tuple

import numpy as np
import torch
from torch import Tensor

from ..peers import OURS, TORCH, Contenders
from ..point_ops import by_chunks, fastest_fpsample, kd_tree, sample_in_torch
from ..workloads import DATA, WORKLOADS
from . import Case, calls, stand_in, through_mmcv

Size = Tuple[int, ...]
RADIUS, IN_BALL, NEAREST, GRID = 0.8, 16, 16, 3


def _lidar(count: int) -> Tensor:
    recording = WORKLOADS["maptr"].recording
    points = (recording.load() if recording.is_present else recording.simulate())[:, :3]
    return points[torch.randperm(len(points))[:count].sort().values]


def _argoverse(count: int) -> Tensor:
    """Its coordinates are float16, so many distances tie."""
    path = min(DATA.glob("av2/sensor/val/*/sensors/lidar/*.feather"), default=None)
    if not path:
        raise ImportError(name="the Argoverse 2 sweeps")
    from pyarrow import feather

    table = feather.read_table(path)
    return torch.from_numpy(np.stack([table[x].to_numpy() for x in "xyz"], 1)[:count]).float()


def _with_repeats(count: int) -> Tensor:
    return torch.rand(count * 5 // 8, 3)[torch.randint(count * 5 // 8, (count,))]


def _lattice(count: int) -> Tensor:
    return torch.cartesian_prod(*[torch.arange(round(count ** (1 / 3)) + 1.0)] * 3)[:count]


def _shuffled_lattice(count: int) -> Tensor:
    return _lattice(count)[torch.randperm(count)]


def _islands(count: int) -> Tensor:
    return torch.rand(count, 3) + 1000 * (torch.rand(count, 1) < 0.3)


def scene(size: Size, device: torch.device) -> tuple[Tensor, Tensor]:
    """The points, and some of them as centres."""
    points = _lidar(size[0]).to(device)
    return points, points[torch.randperm(len(points))[: size[1]]]


def _zeros(like: Tensor, *shape: int) -> Tensor:
    return like.new_zeros(shape, dtype=torch.int32)


def _counts(rows: Tensor) -> Tensor:
    return _zeros(rows, 1) + len(rows)


def _nearest_distances(points: Tensor, centres: Tensor, k: int) -> Tensor:
    """By the best peer of the device."""
    if points.is_cuda:
        return by_chunks(points, centres, lambda x: x.topk(k, largest=False)[0].sqrt_())
    found = kd_tree(points).query(centres.numpy(), k, workers=torch.get_num_threads())
    return torch.from_numpy(found[0]).view(-1, k)


def _peer(device: torch.device, call: Callable[[], list[Tensor]]) -> Contenders:
    return calls(**{TORCH if device.type == "cuda" else "scipy": call})


def _sample_on_cpu(ext: Any, xyz: Tensor, m: int) -> Tensor:
    b, n, idx = *xyz.shape[:2], xyz.new_empty(len(xyz), m, dtype=torch.int32)
    ext.furthest_point_sampling_forward(xyz, xyz.new_full((b, n), 1e10), idx, b=b, n=n, m=m)
    return idx


def _knn_on_cpu(ext: Any, k: int, xyz: Tensor) -> Tensor:
    b, n, idx = *xyz.shape[:2], _zeros(xyz, *xyz.shape[:2], k)
    ext.knn_forward(xyz, xyz, idx, xyz.new_zeros(b, n, k), b=b, n=n, m=n, nsample=k)
    return idx.transpose(2, 1).contiguous()


def _for_gpus_only(
    name: str, on_cpu: Callable[..., Tensor], device: torch.device, use: Callable[..., Any]
) -> Contenders:
    """mmcv's wrapper of this name asks for CUDA, so on a CPU `on_cpu` takes its steps."""
    if device.type == "cuda":
        return through_mmcv(name, device, lambda module: use(getattr(module, name)))
    wrapper = functools.partial(on_cpu, stand_in("_ext"))
    return calls(**{OURS: lambda: use(wrapper)})


def sample(size: Size, device: torch.device) -> Contenders:
    points, picks = _lidar(size[0]).to(device), size[1]
    peers = {TORCH: lambda: [sample_in_torch(points, picks)]}
    by_buckets = None if points.is_cuda or len(points) < 2**11 else fastest_fpsample(points, picks)
    if by_buckets:
        peers = {"fpsample": lambda: [by_buckets()]}
    ours = _for_gpus_only(
        "furthest_point_sample",
        _sample_on_cpu,
        device,
        lambda wrapper: [wrapper(points[None], picks)[0]],
    )
    return {**ours, **calls(**peers)}


def sample_by_matrix(size: Size, device: torch.device) -> Contenders:
    points, picks = _lidar(size[0]).to(device), size[1]
    matrix = by_chunks(points, points, torch.clone)

    def in_torch() -> list[Tensor]:
        nearest, found = torch.full_like(matrix[0], 1e10), []
        for _ in range(picks):
            found.append(nearest.argmax(0, keepdim=True))
            nearest = torch.minimum(nearest, matrix[found[-1]][0])
        return [torch.cat(found)]

    ours = through_mmcv(
        "furthest_point_sample",
        device,
        lambda x: [x.furthest_point_sample_with_dist(matrix[None], picks)[0]],
    )
    return {**ours, **calls(torch=in_torch)}


def _first_in_balls(points: Tensor, centres: Tensor) -> Contenders:
    """Only each ball's first point, so that no peer pays for cutting or padding its lists."""

    def first() -> list[Tensor]:
        if points.is_cuda:
            return [by_chunks(points, centres, lambda x: (x < RADIUS**2).byte().argmax(1))]
        options = dict(workers=torch.get_num_threads(), return_sorted=True)
        lists = kd_tree(points).query_ball_point(centres.numpy(), RADIUS, **options)
        return [torch.tensor([each[0] for each in lists])]

    return _peer(points.device, first)


def ball(size: Size, device: torch.device) -> Contenders:
    points, centres = scene(size, device)
    given = 0, RADIUS, IN_BALL, points[None], centres[None]
    ours = through_mmcv("ball_query", device, lambda x: [x.ball_query(*given)[0, :, 0]])
    return {**ours, **_first_in_balls(points, centres)}


def stacked_ball(size: Size, device: torch.device) -> Contenders:
    (points, centres), ext = scene(size, device), stand_in("pointnet2_stack_cuda")
    batch = centres, _counts(centres), points, _counts(points)

    def ours() -> list[Tensor]:
        idx = _zeros(points, len(centres), IN_BALL)
        ext.ball_query_wrapper(1, len(centres), RADIUS, IN_BALL, *batch, idx)
        return [idx[:, 0]]

    return {**calls(**{OURS: ours}), **_first_in_balls(points, centres)}


def knn(cloud: Callable[[int], Tensor], count: int, device: torch.device) -> Contenders:
    """Of every point. Each gives the last one's distance, since peers break ties in other ways."""
    points = cloud(count).to(device)

    def last_distances(wrapper: Any) -> list[Tensor]:
        rows = wrapper(NEAREST, points[None])[0, -1]
        return [(points[rows.long()] - points).norm(dim=1)]

    peer = _peer(device, lambda: [_nearest_distances(points, points, NEAREST)[:, -1]])
    return {**_for_gpus_only("knn", _knn_on_cpu, device, last_distances), **peer}


def three_nn(size: Size, device: torch.device) -> Contenders:
    wanted, known = scene(size, device)
    ours = through_mmcv("three_nn", device, lambda x: [x.three_nn(wanted[None], known[None])[0][0]])
    return {**ours, **_peer(device, lambda: [_nearest_distances(known, wanted, 3)])}


def voxel_query(size: Size, device: torch.device) -> Contenders:
    """Voxel R-CNN's: nine cells along each axis. Each gives a centre's first point."""
    shape, ext = (21, 400, 400), stand_in("pointnet2_stack_cuda")
    cells = ((_lidar(size[0]).flip(1) + torch.tensor([3, 40, 40])) / 0.2).long().unique(dim=0)
    cells = cells[((cells >= 4) & (cells < torch.tensor(shape) - 4)).all(1)].to(device)
    points, table = cells.flip(1) * 0.2, _zeros(cells, *shape) - 1
    table[tuple(cells.t())] = torch.arange(len(cells), device=device).int()
    chosen = torch.randint(len(cells), (size[1],))
    centres, own = points[chosen] + 0.01, cells[chosen]
    given = centres, points, torch.nn.functional.pad(own, (1, 0)).int(), table[None]
    steps = torch.tensor([400 * 400, 400, 1], device=device)
    around = (torch.cartesian_prod(*[torch.arange(-4, 5)] * 3).to(device) * steps).sum(1)

    def ours() -> list[Tensor]:
        idx = _zeros(points, len(centres), IN_BALL)
        ext.voxel_query_wrapper(len(centres), *shape, IN_BALL, RADIUS, 4, 4, 4, *given, idx)
        return [idx[:, :1]]

    def in_torch() -> list[Tensor]:
        rows = table.take((own * steps).sum(1, keepdim=True) + around).long()
        is_hit = (rows >= 0) & ((points[rows] - centres[:, None]).square().sum(2) <= RADIUS**2)
        return [rows.gather(1, is_hit.byte().argmax(1, keepdim=True))]

    return calls(**{OURS: ours, TORCH: in_torch})


def _in_cubes(points: Tensor, centres: Tensor) -> tuple[Tensor, ...]:
    """Each pair's centre and point."""
    if points.is_cuda:
        return (torch.cdist(centres, points, p=np.inf) <= RADIUS).nonzero(as_tuple=True)
    pairs = kd_tree(centres).sparse_distance_matrix(
        kd_tree(points), RADIUS, p=np.inf, output_type="ndarray"
    )
    return torch.from_numpy(pairs["i"].copy()), torch.from_numpy(pairs["j"].copy())


def local_lists(size: Size, device: torch.device) -> Contenders:
    """Each gives the lengths. The peer neither sorts its lists nor cuts them."""
    (points, centres), ext = scene(size, device), stand_in("pointnet2_stack_cuda")
    batch, count = (points, _counts(points), centres, _counts(centres)), len(centres)

    def ours() -> list[Tensor]:
        outputs = _zeros(points, 1000 * count), _zeros(points, count, 2), _zeros(points, 1)
        ext.query_stacked_local_neighbor_idxs_wrapper_stack(*batch, *outputs, 1000, RADIUS, -1, 0)
        return [outputs[1][:, 1]]

    peer = _peer(device, lambda: [_in_cubes(points, centres)[0].bincount().clamp(max=1000)])
    return {**calls(**{OURS: ours}), **peer}


def vector_pool(size: Size, device: torch.device) -> Contenders:
    """Both passes, summing 32 channels in each of 27 cells."""
    (points, centres), ext = scene(size, device), stand_in("pointnet2_stack_cuda")
    feats, cells = torch.randn(len(points), 32, device=device), len(centres) * GRID**3
    gradient = torch.randn(cells, 32, device=device)
    batch = points, _counts(points), feats, centres, _counts(centres)
    room = len(_in_cubes(points, centres)[0]) + len(centres)

    def ours() -> list[Tensor]:
        sums, offsets = (feats.new_zeros(len(centres), GRID**3 * x) for x in (32, 3))
        counts, accepted = _zeros(feats, len(centres), GRID**3), _zeros(feats, room, 3)
        settings = GRID, GRID, GRID, RADIUS, False, room, -1, 0, 0
        total = ext.vector_pool_wrapper(*batch, sums, offsets, counts, accepted, *settings)
        back = torch.zeros_like(feats)
        ext.vector_pool_grad_wrapper(gradient.view_as(sums), counts, accepted[:total], back)
        return [sums.view(cells, 32), back]

    def peer() -> list[Tensor]:
        owners, rows = _in_cubes(points, centres)
        x, y, z = ((points[rows] - centres[owners] + RADIUS) / (2 * RADIUS / GRID)).long().t()
        slots = owners * GRID**3 + ((x * GRID + y) * GRID + z).clamp(max=GRID**3 - 1)
        shares = gradient / slots.bincount(minlength=cells).clamp(min=1)[:, None]
        sums = torch.zeros_like(gradient).index_add_(0, slots, feats.index_select(0, rows))
        return [sums, torch.zeros_like(feats).index_add_(0, rows, shares.index_select(0, slots))]

    return {**calls(**{OURS: ours}), **_peer(device, peer)}


def assign_scores(size: Size, device: torch.device) -> Contenders:
    """Both passes."""
    batch, count, groups, members, banks, channels = size
    shapes = [(batch, groups, members, banks), *[(batch, count, banks, channels)] * 2]
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    idx = torch.randint(count, (batch, groups, members), device=device)
    gradient = torch.randn(batch, channels, groups, members, device=device)

    @torch.enable_grad()
    def both_passes(forward: Callable[..., Tensor]) -> list[Tensor]:
        output = forward(*inputs, idx)
        return [output.detach(), *torch.autograd.grad(output, inputs, gradient)]

    def in_torch(scores: Tensor, points: Tensor, centres: Tensor, idx: Tensor) -> Tensor:
        rows = idx + count * torch.arange(batch, device=device)[:, None, None]
        own = points.flatten(0, 1).index_select(0, rows.flatten())
        less = centres.flatten(0, 1).index_select(0, rows[..., 0].flatten())
        sums = (scores.view(-1, 1, banks) @ own).view(-1, members, channels)
        return (sums - scores.flatten(0, 1) @ less).view(*idx.shape, -1).permute(0, 3, 1, 2)

    ours = through_mmcv("assign_score_withk", device, lambda x: both_passes(x.assign_score_withk))
    return {**ours, **calls(torch=lambda: both_passes(in_torch))}


def ranks(count: int, device: torch.device) -> Contenders:
    groups, ext = torch.randint(count // 25, (count,), device=device), stand_in("ingroup_inds_cuda")

    def ours() -> list[Tensor]:
        out = torch.zeros_like(groups) - 1
        ext.forward(groups, out)
        return [out]

    def in_torch() -> list[Tensor]:
        (ordered, order), sizes = groups.sort(stable=True, dim=0), groups.bincount()
        found = torch.arange(count, device=device) - (sizes.cumsum(0) - sizes)[ordered]
        return [torch.empty_like(found).index_copy_(0, order, found)]

    return calls(**{OURS: ours, TORCH: in_torch})


def chamfer(size: Size, device: torch.device) -> Contenders:
    first, second, ext = _lidar(size[0]).to(device), _lidar(size[1]).to(device), stand_in("chamfer")
    pairs = (first, second), (second, first)
    ours = calls(**{OURS: lambda: [x[0] for x in ext.forward(first[None], second[None])[:2]]})
    return {
        **ours,
        **_peer(device, lambda: [_nearest_distances(b, a, 1)[:, 0] ** 2 for a, b in pairs]),
    }


def sizes(*given: Size) -> dict[str, Size]:
    return {" x ".join(f"{each:,}" for each in size): size for size in given}


_SEARCHES, _TENFOLD = sizes((100, 16), (20_000, 2048)), {"80,000": 80_000, "10x 80,000": 800_000}
CASES = [
    Case("search: sample", _SEARCHES, sample),
    Case("search: sample by matrix", sizes((100, 16), (4096, 512)), sample_by_matrix),
    Case("search: ball", _SEARCHES, ball),
    Case("search: stacked ball", _SEARCHES, stacked_ball),
    Case("search: three_nn", _SEARCHES, three_nn),
    Case("search: voxel query", sizes((1000, 100), (100_000, 21_600)), voxel_query),
    Case("search: knn", {"100": 100, "20,000": 20_000}, functools.partial(knn, _lidar)),
    Case("search: knn, Argoverse 2", {"80,000": 80_000}, functools.partial(knn, _argoverse)),
    Case("search: knn, repeats", _TENFOLD, functools.partial(knn, _with_repeats)),
    Case("search: knn, lattice", _TENFOLD, functools.partial(knn, _lattice)),
    Case("search: knn, shuffled lattice", _TENFOLD, functools.partial(knn, _shuffled_lattice)),
    Case("search: knn, 30% far away", _TENFOLD, functools.partial(knn, _islands)),
    Case("local neighbours", _SEARCHES, local_lists),
    Case("vector pool", _SEARCHES, vector_pool),
    Case(
        "PAConv's scores", sizes((1, 100, 16, 8, 4, 16), (2, 1024, 256, 32, 16, 64)), assign_scores
    ),
    Case("ranks in groups", {"100": 100, "100,000": 100_000}, ranks),
    Case("chamfer", sizes((100, 100), (100_000, 40_000)), chamfer),
]
