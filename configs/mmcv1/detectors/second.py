# SECOND for mmdet3d 1.0, whose detectors always build mmcv's voxelizer; its op is replaced.
import mmdet3d

_base_ = [f"{mmdet3d.__path__[0]}/.mim/configs/second/hv_second_secfpn_6x8_80e_kitti-3d-3class.py"]
custom_imports = dict(imports=["mmvoxel.registry", "mmvoxel.replace.mmcv"])

model = dict(
    voxel_encoder=dict(type="mmvoxel.MeanVoxelEncoder"),
    middle_encoder=dict(type="mmvoxel.SparseEncoder"),
)
