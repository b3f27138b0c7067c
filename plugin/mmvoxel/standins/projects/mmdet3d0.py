from ..project import Project
from .mmcv import PROJECT as MMCV

PROJECT = Project(
    "mmdet3d",
    voxel_ops=("mmdet3d.ops.voxel.voxel_layer",),
    if_absent="For mmdet3d 1.0.0rc1 or later, the target is 'mmcv'.",
    builds_on=(MMCV,),
)
