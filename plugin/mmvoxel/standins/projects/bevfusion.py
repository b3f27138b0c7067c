from dataclasses import replace

from ..project import starts
from .mmdet3d0 import PROJECT as MMDET3D0

PROJECT = replace(
    MMDET3D0,
    title="BEVFusion",
    order="xyz",
    voxel_ops=(*MMDET3D0.voxel_ops, "projects.BEVFusion.bevfusion.ops.voxel.voxel_layer"),
    is_asked_for=lambda settings: starts(settings, "imports", "projects.BEVFusion"),
)
