# Fits a few Argoverse 2 sweeps on a CPU, to show that the whole path learns. It trains on `val`.
_base_ = [
    "../_base_/models/maptrv2_lidar_small.py",
    "../_base_/datasets/av2.py",
    "../_base_/runners/mmcv1.py",
]

model = dict(head=dict(points=20))
dataset = dict(sweeps=0, intensity_scale=0.25)
data = dict(
    samples_per_gpu=3,
    workers_per_gpu=0,
    train=dict(ann_file="val.jsonl", augment=None, repeat=100),
    val=dict(load_interval=1),
)
runner = dict(max_epochs=6)
optimizer = dict(lr=2e-3)
lr_config = dict(by_epoch=False, warmup_iters=20)
evaluation = dict(interval=1)
log_config = dict(interval=20)
