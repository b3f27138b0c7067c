_base_ = [
    "../_base_/models/maptrv2_camera.py",
    "../_base_/datasets/av2_cameras.py",
    "../_base_/runners/mmcv1_cameras.py",
]

model = dict(camera_encoder=dict(depth_weight=0), head=dict(dims=3))
dataset = dict(use_lidar=False)
runner = dict(max_epochs=6)
lr_config = dict(warmup_iters=200)
evaluation = dict(interval=1)
