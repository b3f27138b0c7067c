# PointPillars for mmdet3d 1.1 and later.
_base_ = ["mmdet3d::pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py"]
custom_imports = dict(imports=["mmvoxel.registry"])

model = dict(
    data_preprocessor=dict(type="mmvoxel.VoxelDataPreprocessor"),
)
