_base_ = [
    "../_base_/models/maptrv2_camera.py",
    "../_base_/datasets/nuscenes_cameras.py",
    "../_base_/runners/mmcv1_cameras.py",
]

# Training reads the lidar for its depths.
data = dict(val=dict(use_lidar=False))
