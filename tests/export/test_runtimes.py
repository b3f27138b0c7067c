"""Voxelization in each runtime. The tests of the command run whole models there."""

import numpy as np
import pytest
import torch

import onnx_files
from graph_cases import Calling
from mmvoxel import ops
from mmvoxel.export.writing import IR_VERSION, OPSET
from runtimes import IS_INSTALLED
from support import assert_same

pytestmark = [
    pytest.mark.slow,
    pytest.mark.needs("onnxruntime"),
    pytest.mark.filterwarnings("ignore"),
]
GRID = ops.VoxelGrid([0.075, 0.1, 0.2], [-54, 0, -5, 54, 51.2, 3])


def _voxelize(points):
    return ops.dynamic_voxelize(points, GRID), *ops.hard_voxelize(points, GRID, 3, 70_000)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    options = dict(dynamic_shapes=[{0: "points"}], opset_version=OPSET, verbose=False)
    model = torch.onnx.export(Calling(_voxelize).eval(), (torch.rand(9, 3),), **options).model_proto
    model.ir_version = IR_VERSION
    onnx_files.assert_within_tensorrts_limits(model)
    path = tmp_path_factory.mktemp("voxels") / "voxels.onnx"
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("runtime", IS_INSTALLED)
def test_points_on_the_faces_of_cells_keep_their_cells_and_their_order(file, runtime):
    """There are so many that a voxel's number times their count is beyond 2^31."""
    if not IS_INSTALLED[runtime]:
        pytest.skip(f"needs the runtime of {runtime.__name__}")
    random = np.random.default_rng(0)
    cells = random.integers(-1, np.add(GRID.grid_size, 2), (30_000, 3))
    faces = np.float32(cells * GRID.voxel_size + GRID.point_cloud_range[:3])
    faces[np.abs(faces) < 1e-6] = 0
    beside = [
        np.where(faces == 0, side * 1e-30, np.nextafter(faces, side * 99)) for side in (-1, 1)
    ]
    points = np.float32(np.vstack([faces, *beside, faces + 0.01, faces + 0.02, faces + 0.03]))
    points[::1001, 0], points[1::1001, 1], points[2::1001, 2] = np.nan, np.inf, -1e30
    clouds = points, points[:1], points[:0]
    for cloud, found in zip(clouds, runtime(file, [{"points": each} for each in clouds])):
        assert_same(list(map(torch.from_numpy, found)), _voxelize(torch.from_numpy(cloud)))
