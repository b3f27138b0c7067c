# CenterPoint for mmdet3d 1.0, whose detectors always build mmcv's voxelizer; its op is replaced.
import mmdet3d

_base_ = [
    f"{mmdet3d.__path__[0]}/.mim/configs/centerpoint/centerpoint_01voxel_second_secfpn_4x8_cyclic_20e_nus.py"
]
custom_imports = dict(imports=["mmvoxel.registry", "mmvoxel.replace.mmcv"])

model = dict(
    pts_voxel_encoder=dict(type="mmvoxel.MeanVoxelEncoder"),
    pts_middle_encoder=dict(type="mmvoxel.SparseEncoder"),
)
