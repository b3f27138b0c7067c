# PointPillars for mmdet3d 1.0, whose detectors always build mmcv's voxelizer; its op is replaced.
import mmdet3d

_base_ = [
    f"{mmdet3d.__path__[0]}/.mim/configs/pointpillars/hv_pointpillars_secfpn_6x8_160e_kitti-3d-3class.py"
]
custom_imports = dict(imports=["mmvoxel.replace.mmcv"])
