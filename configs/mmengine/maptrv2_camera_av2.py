_base_ = [
    "../_base_/models/maptrv2_camera.py",
    "../_base_/datasets/av2_cameras.py",
    "../_base_/runners/mmengine_cameras.py",
]

model = dict(camera_encoder=dict(depth_weight=0), head=dict(dims=3))
dataset = dict(use_lidar=False)
train_cfg = dict(max_epochs=6, val_interval=1)
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, by_epoch=False, end=201),
    dict(type="CosineAnnealingLR", eta_min_ratio=1e-3, by_epoch=True),
]
