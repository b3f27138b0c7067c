"""One result, whatever the threads, the instruction set, the process, the stream or the device."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from benchmarks.workloads import WORKLOADS, variants
from torch.utils.data import DataLoader

from mmvoxel import VoxelGrid, ops
from mmvoxel._native import launch
from support import GRID, assert_same, python

POINTS = WORKLOADS["maptr"].recording.simulate()[::3].contiguous()
COARSE = VoxelGrid([4, 4, 8], GRID.point_cloud_range)


def every_op(points):
    index, coors, counts = ops.assign_voxels(points, GRID)
    voxels = ops.spvoxelize(points, index, counts)
    return [
        *ops.hard_voxelize([points, points[:999]], GRID, 10, 99999),
        *ops.mean_voxelize(points, GRID, 10),
        *ops.mean_voxelize(points.half(), COARSE),
        *ops.dynamic_scatter(points, ops.dynamic_voxelize(points, COARSE), "mean"),
        ops.spdevoxelize(voxels, *ops.trilinear_weights(points, GRID, coors)),
    ]


@pytest.fixture(scope="module")
def expected():
    return every_op(POINTS)


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("simd", ["portable", "avx2", "avx512"])
def test_any_threads_and_instruction_set(expected, threads, monkeypatch, count, simd):
    threads(count)
    monkeypatch.setenv("MMVOXEL_SIMD", simd)
    assert_same(every_op(POINTS), expected)


@pytest.mark.slow
def test_every_backend(expected, device):
    assert_same(every_op(POINTS.to(device)), expected)


def test_several_python_threads_at_once(expected):
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(every_op, [POINTS] * 8):
            assert_same(found, expected)


def _voxelize_on_threads(batch):
    torch.set_num_threads(3)
    # As arrays, because torch's own thread pool may not survive a fork.
    return [each.numpy() for each in ops.hard_voxelize(batch[0], GRID, 10, 99999)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_after_the_parent_has_used_threads(threads):
    threads(3)
    expected = ops.hard_voxelize(POINTS, GRID, 10, 99999)
    options = dict(num_workers=2, multiprocessing_context="fork", timeout=60)
    for found in DataLoader([POINTS] * 4, collate_fn=_voxelize_on_threads, **options):
        assert_same(list(map(torch.from_numpy, found)), expected)


FORK_SCRIPT = """
import os, signal, sys, torch
{before}
torch.set_num_threads(3)
points = torch.rand(99999, 5).mul(2)  # starts torch's threads, which a child lacks
if os.fork() == 0:
    signal.alarm(60)
    from mmvoxel import VoxelGrid, ops
    grid = VoxelGrid([1, 1, 1], [0, 0, 0, 2, 2, 2])
    os._exit(len(ops.hard_voxelize(points[:, :4], grid, 5, None).coors))
print("voxels:", os.WEXITSTATUS(os.wait()[1]))
"""
USED_BEFORE = (
    "import mmvoxel; mmvoxel.ops.dynamic_scatter(torch.ones(9, 1), torch.ones(9, 1).int())"
)


@pytest.mark.parametrize("before", ["", USED_BEFORE], ids=["imported after", "used before"])
def test_a_forked_child_takes_strided_points_without_torchs_threads(before):
    assert python("-c", FORK_SCRIPT.format(before=before)).endswith("voxels: 8\n")


def test_the_kernels_run_on_torchs_threads_and_start_none():
    code = """
import os, torch
from mmvoxel import VoxelGrid, ops
torch.set_num_threads(3)
points = torch.rand(999999, 3).mul(2)
before = os.listdir("/proc/self/task")
ops.hard_voxelize(points, VoxelGrid([0.1] * 3, [0, 0, 0, 2, 2, 2]), 5, None)
print("new threads:", len({*os.listdir("/proc/self/task")} - {*before}))
"""
    assert python("-c", code).endswith("new threads: 0\n")


def test_the_librarys_own_threads(expected, threads, monkeypatch):
    threads(3)
    monkeypatch.setattr(launch, "team", lambda: 0)
    assert_same(every_op(POINTS), expected)


def test_a_team_that_keeps_its_caller_waiting_is_left_out_and_tried_again(monkeypatch):
    calls, body = [], ctypes.CFUNCTYPE(None, ctypes.c_void_p)

    @ctypes.CFUNCTYPE(None, body, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
    def late_team(work, job, *unused):
        calls[-1] += 1
        work(job)
        time.sleep(0.02)

    def voxelize_until_the_second_try():
        while sum(calls) < 2 and len(calls) < 100_000:
            calls.append(0)
            assert torch.equal(ops.dynamic_voxelize(POINTS, GRID), cells)

    cells = ops.dynamic_voxelize(POINTS, GRID)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(launch, "team", lambda: ctypes.cast(late_team, ctypes.c_void_p).value)
    with ThreadPoolExecutor(1) as pool:  # each thread keeps its own account
        pool.submit(voxelize_until_the_second_try).result()
    assert calls[:2] == [1, 0] and sum(calls) == 2


@pytest.mark.parametrize("kernels", ["cpu", "cuda"])
@pytest.mark.parametrize("size", [0.001, 0.1, 50])
def test_working_memory_is_at_most_64_bytes_a_point(request, monkeypatch, kernels, size):
    if kernels == "cuda":
        request.getfixturevalue("cuda_kernels_on_host")
    asked, grow = [], launch.Launcher._grow
    monkeypatch.setattr(
        launch.Launcher,
        "_grow",
        lambda self: (asked.append(self.context.workspace_bytes), grow(self)),
    )
    launch.release_workspace()
    grid, (points,) = VoxelGrid([size] * 3, [-50] * 3 + [50] * 3), variants(POINTS, GRID)["uniform"]
    ops.hard_voxelize(points, grid, 10, None)
    ops.mean_voxelize(points.half(), grid)
    ops.dynamic_scatter(points, ops.dynamic_voxelize(points, grid))
    assert 0 < max(asked) <= 64 * len(points)


@pytest.mark.gpu
def test_a_side_stream(expected):
    stream, points = torch.cuda.Stream(), torch.zeros_like(POINTS, device="cuda")
    source = POINTS.cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)  # a launch on any other stream would see the zeros
        found = every_op(points.copy_(source))
    stream.synchronize()
    assert_same(found, expected)


@pytest.mark.gpu
def test_a_device_that_is_not_the_current_one(expected):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs a GPU more")
    assert_same(every_op(POINTS.to("cuda:1")), expected)
    assert torch.cuda.current_device() == 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    "op, cap", [(ops.hard_voxelize_padded, 10), (ops.mean_voxelize_padded, None)]
)
def test_a_cuda_graph_replays_the_padded_form_on_new_points(op, cap):
    clouds = [torch.zeros_like(POINTS, device="cuda") for _ in range(2)]
    op(clouds, GRID, cap, 30000)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = op(clouds, GRID, cap, 30000)
    for each in clouds:
        each.copy_(POINTS)
    graph.replay()
    assert_same(found, op([POINTS, POINTS], GRID, cap, 30000))
