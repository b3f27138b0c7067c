_base_ = [
    "../_base_/models/maptrv2_lidar.py",
    "../_base_/datasets/av2.py",
    "../_base_/runners/mmcv1.py",
]

model = dict(head=dict(dims=3))
runner = dict(max_epochs=6)
lr_config = dict(warmup_iters=200)
evaluation = dict(interval=1)
