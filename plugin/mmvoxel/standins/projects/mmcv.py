from ..compiled import MMCV
from ..project import Project

PROJECT = Project(
    "mmcv",
    voxel_ops=(MMCV,),
    if_absent="In the folder of the project that needs it, run: mmvoxel setup",
    own_packages=("mmdet3d", "projects.DSVT.dsvt"),  # BEVDet adds to the first
)
