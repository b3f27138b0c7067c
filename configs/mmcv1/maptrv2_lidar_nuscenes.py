_base_ = [
    "../_base_/models/maptrv2_lidar.py",
    "../_base_/datasets/nuscenes.py",
    "../_base_/runners/mmcv1.py",
]
