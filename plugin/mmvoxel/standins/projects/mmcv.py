from ..compiled import MMCV
from ..project import Project

PROJECT = Project(
    "mmcv",
    voxel_ops=(MMCV,),
    if_absent="For mmcv, run: pip install mmcv-lite",
    own_packages=("mmdet3d", "projects.DSVT.dsvt"),  # BEVDet adds to the first
    users=("mmdet3d", "mmdet"),
    other_command="mmvoxel train CONFIG",
)
