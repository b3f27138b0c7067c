_base_ = [
    "../_base_/models/maptrv2_lidar.py",
    "../_base_/datasets/av2.py",
    "../_base_/runners/mmengine.py",
]

model = dict(head=dict(dims=3))
train_cfg = dict(max_epochs=6, val_interval=1)
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, by_epoch=False, end=201),
    dict(type="CosineAnnealingLR", eta_min_ratio=1e-3, by_epoch=True),
]
