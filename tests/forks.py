"""Small stand-ins for the projects that carry their own `voxel_layer`."""

FORK, PROJECT = "mmdet3d.ops.voxel", "projects.BEVFusion.bevfusion.ops.voxel"
STORES = {"xyz": "coors_offset[0] = c_x;", "zyx": "coors_offset[0] = c_z;"}

WRAPPER = """
import torch
from .voxel_layer import dynamic_voxelize, hard_voxelize

class Voxelization:
    def __call__(self, points):
        voxels, coors, counts = torch.zeros(9, 2, 3), torch.zeros(9, 3).int(), torch.zeros(9).int()
        rows = hard_voxelize(points, voxels, coors, counts, [1] * 3, [0, 0, 0, 4, 5, 6], 2, 9, 3)
        return coors[:rows].tolist()
"""
COMPILED = """
def hard_voxelize(*arguments):
    raise RuntimeError("invalid configuration argument")

def dynamic_voxelize(points, coors, size, box, dims):
    coors[:] = points.int(){flip}
"""


def make_fork(root, order, built, with_source=True, package=FORK):
    folder = root
    for name in package.split("."):
        folder = folder / name
        folder.mkdir()
        (folder / "__init__.py").touch()
    (folder / "__init__.py").write_text("from .voxelize import Voxelization")
    (folder / "voxelize.py").write_text(WRAPPER)
    if built:
        (folder / "voxel_layer.py").write_text(COMPILED.format(flip=".flip(1)" * (order == "zyx")))
    if with_source:
        (folder / "src").mkdir()
        source = f"// {STORES[order[::-1]]}\n{STORES[order]}\n"
        (folder / "src/voxelization_cuda.cu").write_text(source)


POOLING = """
from . import bev_pool_ext
from .decorator_ext import decorate

def pool(feats, coords):
    start = coords[0, :1]
    return bev_pool_ext.bev_pool_forward(feats, coords, start + len(feats), start, 1, 1, 1, 1)
"""
# With a factor of 0, it is a build for another GPU, whose launch fails unnoticed.
COMPILED_POOLING = """
calls = []

def bev_pool_forward(feats, *rest):
    calls.append(feats)
    return feats.view(1, 1, 1, 1, -1) * {factor}
"""


def add_other_ops(root, works=None):
    """bev_pool_ext, which is built unless `works` is None, and an unbuilt decorator_ext."""
    folder = root / "mmdet3d/ops/others"
    folder.mkdir()
    (folder / "__init__.py").write_text(POOLING)
    if works is not None:
        (folder / "bev_pool_ext.py").write_text(COMPILED_POOLING.format(factor=int(works)))
