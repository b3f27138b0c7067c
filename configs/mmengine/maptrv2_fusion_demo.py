# The model of maptrv2_lidar_demo_maptr_head.py with four cameras.
_base_ = [
    "../_base_/models/maptrv2_fusion_small.py",
    "../_base_/datasets/simulated.py",
    "../_base_/runners/mmengine.py",
]

dataset = dict(images=dict(size=(64, 208)))

train_cfg = dict(max_epochs=2, val_interval=1)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=False),
]
default_hooks = dict(logger=dict(interval=200))
