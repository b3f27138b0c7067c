# CenterPoint for mmdet3d 1.1 and later.
_base_ = ["mmdet3d::centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py"]
custom_imports = dict(imports=["mmvoxel.registry"])

model = dict(
    data_preprocessor=dict(type="mmvoxel.VoxelDataPreprocessor"),
    pts_voxel_encoder=dict(type="mmvoxel.MeanVoxelEncoder"),
    pts_middle_encoder=dict(type="mmvoxel.SparseEncoder"),
)
