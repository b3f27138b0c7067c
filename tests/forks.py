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
