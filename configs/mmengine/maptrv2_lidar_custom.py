# The small model with the light head, for your own data. For a new model, start from
# maptrv2_lidar_custom_maptr_head.py, which builds on this one.
_base_ = ["../_base_/models/maptrv2_lidar_small.py", "../_base_/runners/mmengine.py"]

point_cloud_range = [-30.0, -30.0, -3.0, 30.0, 30.0, 3.0]
map_classes = ["divider", "ped_crossing", "boundary"]
data_root = "data/custom"

dataset = dict(sweeps=0, intensity_scale="auto")
data = dict(
    samples_per_gpu=2,
    workers_per_gpu=0,
    train=dict(ann_file="train.jsonl", augment=dict(flip_x=0.5, flip_y=0.5)),
    val=dict(ann_file="val.jsonl"),
)

optim_wrapper = dict(optimizer=dict(lr=2e-3))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=False),
]
