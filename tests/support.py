"""Cases and helpers that several test files use."""

import inspect
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from benchmarks.workloads import DATA

from mmvoxel import VoxelGrid
from mmvoxel.standins import replacement
from mmvoxel.standins.compiled import Extension
from mmvoxel.standins.extensions import shims_for

__all__ = ["DATA"]

ROOT = Path(__file__).resolve().parents[1]
# Its processes can be killed and have imported nothing of OpenMMLab's, but share these imports.
FRESH = multiprocessing.get_context("forkserver")
_SLOW_IMPORTS = """
torch torch._dynamo torch.distributed.optim torch.utils.cpp_extension torchvision cv2 pytest
scipy.optimize scipy.stats sklearn.metrics matplotlib.pyplot networkx pandas shapely.ops trimesh
yapf
"""
FRESH.set_forkserver_preload(_SLOW_IMPORTS.split())
# Each registry of mmcv 1.4 inspects the stack, and would search every module for each such frame.
for _name in ("importlib._bootstrap", "importlib._bootstrap_external"):
    inspect.modulesbyfile[f"<frozen {_name}>"] = _name
inspect.modulesbyfile["<string>"] = "builtins"
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]

# MapTR's grid, of 300 x 600 x 40 cells, and some points with their xyz cells in it.
SIZE, RANGE = [0.1, 0.1, 0.2], [-15, -30, -5, 15, 30, 3]
GRID, GRID_XYZ = VoxelGrid(SIZE, RANGE), VoxelGrid(SIZE, RANGE, "xyz")
OFF_CENTRE = (10.05, 20.05, 0.1)  # 250, 500, 25
A, B, C = (0.05, 0.05, 0.1), (1.05, 0.05, 0.1), (2.05, 0.05, 0.1)  # 150, 160 and 170, 300, 25
OUTSIDE = (20.0, 0.0, 0.0)

MAPTR_LIDAR_ENCODER = dict(
    voxelize=dict(
        max_num_points=10, point_cloud_range=RANGE, voxel_size=SIZE, max_voxels=[90000, 120000]
    ),
    backbone=dict(
        type="SparseEncoder",
        in_channels=5,
        sparse_shape=[300, 600, 41],
        output_channels=128,
        order=("conv", "norm", "act"),
        encoder_channels=((16, 16, 32), (32, 32, 64), (64, 64, 128), (128, 128)),
        encoder_paddings=([0, 0, 1], [0, 0, 1], [0, 0, [1, 1, 0]], [0, 0]),
        block_type="basicblock",
    ),
)


def cloud(*points, device="cpu"):
    """Five columns: x, y, z, the point's index, and 1."""
    rows = [[*point, index, 1.0] for index, point in enumerate(points)]
    return torch.tensor(rows, dtype=torch.float32, device=device).view(-1, 5)


def random_case(seed):
    """A grid, points in and around it with some on cell faces and some not finite, and caps."""
    rng = np.random.default_rng(seed)
    size = rng.choice([0.05, 0.1, 0.16, 0.3, 0.8, 2.0], 3)
    low = rng.uniform(-20, 5, 3).round(int(rng.integers(3)))
    extent = size * (rng.choice([1, 2, 5, 12, 4000], 3) + rng.choice([0, 0, 0.3, 0.5], 3))
    grid = VoxelGrid(size, [*low, *(low + extent)], ["zyx", "xyz"][seed % 2])
    count, columns = rng.choice([1, 7, 19, 99, 989, 2500]), rng.choice([3, 4, 5, 7])
    points = rng.normal(size=(count, columns))
    points[:, :3] = low + extent * rng.uniform(-0.1, 1.1, (count, 3))
    on_faces = rng.random(count) < 0.2
    points[on_faces, :3] = (low + size * np.round((points[:, :3] - low) / size))[on_faces]
    spoiled = rng.random((count, 3)) < 0.01
    points[:, :3][spoiled] = rng.choice([np.nan, np.inf, -np.inf, 1e30, -1e30], spoiled.sum())
    caps = int(rng.choice([1, 3, 10, 64, 65, 300])), int(rng.choice([1, 5, 100, 5000]))
    return grid, torch.from_numpy(points).float(), *caps


def functions_of(extension, folder=None):
    """Those that stand in for a compiled extension's. `folder` has its project's Python."""
    return {
        k: x for shim in shims_for(Extension(extension, folder)) for k, x in shim.functions.items()
    }


def undo_every_replacement():
    for each in replacement._in_force[:]:
        each.undo()


def trained_looking(module):
    for name, value in module.state_dict().items():
        if value.dim() == 1:
            value.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.1, 0.3)))
    return module.eval()


def assert_same(actual, expected):
    """Exactly, in shape and dtype too."""
    if isinstance(expected, torch.Tensor):
        actual, expected = [actual], [expected]
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_array_equal(as_array(ours), as_array(theirs))


def as_array(tensor):
    return tensor.detach().cpu().double().numpy()


def largest_finite(tensor):
    """A tolerance that is a share of infinity would let anything pass."""
    sizes = np.abs(as_array(tensor))
    return sizes[np.isfinite(sizes)].max(initial=0)


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    scale = max(largest_finite(expected), 1e-30)
    np.testing.assert_allclose(as_array(actual), as_array(expected), 0, tolerance * scale)


def run(*words, paths=(), env=None, cwd=None, succeeds=True):
    """Runs a command that sees this checkout's package, and returns all that it printed."""
    search_path = os.pathsep.join(map(str, [*paths, ROOT / "plugin"]))
    variables = {**os.environ, "PYTHONPATH": search_path, "PYTHON": sys.executable, **(env or {})}
    ended = subprocess.run(
        [str(word) for word in words],
        env={name: str(value) for name, value in variables.items() if value is not None},
        cwd=cwd,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=900,
    )
    assert (ended.returncode == 0) == succeeds, ended.stdout
    return ended.stdout


def on_two_ranks(function, *arguments):
    """Calls function(rank, *arguments) in two forked processes, which must both succeed."""
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=function, args=(rank, *arguments)) for rank in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in ranks] == [0, 0]


def python(*words, **options):
    return run(sys.executable, *words, **options)
