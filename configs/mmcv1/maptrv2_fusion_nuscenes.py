_base_ = [
    "../_base_/models/maptrv2_fusion.py",
    "../_base_/datasets/nuscenes_cameras.py",
    "../_base_/runners/mmcv1_cameras.py",
]

model = dict(
    lidar_encoder=dict(voxelize=dict(point_cloud_range=[-15.0, -30.0, -5.0, 15.0, 30.0, 3.0]))
)
dataset = dict(sweeps=9, remove_close=1.0, pad_empty_sweeps=True)
