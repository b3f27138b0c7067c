from ..packages.pointnet2_ops import POINTNET2_OPS
from ..project import Project

PROJECT = Project(
    "pointnet2_ops",
    packages=(POINTNET2_OPS,),
    needs_gpu=True,
    vendored_extensions=(
        "pointnet2._ext",
        "pointnet2_cuda",
        "point_utils_cuda",
        "pointops_cuda",
        "pointops2_cuda",
    ),
)
