from dataclasses import replace

from .mmdet3d0 import PROJECT as MMDET3D0

PROJECT = replace(
    MMDET3D0,
    title="MapTR",
    order="xyz",
    top_level_extensions=("GeometricKernelAttention",),
)
