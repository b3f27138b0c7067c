# SECOND for mmdet3d 1.1 and later.
_base_ = ["mmdet3d::second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py"]
custom_imports = dict(imports=["mmvoxel.registry"])

model = dict(
    data_preprocessor=dict(type="mmvoxel.VoxelDataPreprocessor"),
    voxel_encoder=dict(type="mmvoxel.MeanVoxelEncoder"),
    middle_encoder=dict(type="mmvoxel.SparseEncoder"),
)
