# The data and the schedule of a detector on your own boxes. docs/detectors.md explains them.
_base_ = ["./runners/mmengine.py"]

data_root = "data/custom"
class_names = ["car"]
point_cloud_range = [-51.2, -51.2, -3.0, 51.2, 51.2, 5.0]

dataset = dict(sweeps=0, intensity_scale="auto")
data = dict(
    samples_per_gpu=4,
    workers_per_gpu=2,
    train=dict(
        ann_file="train.jsonl",
        augment=dict(flip_y=0.5, rotate=(-0.785, 0.785), scale=(0.95, 1.05)),
        paste=3,
        min_epoch_size=1000,
    ),
    val=dict(ann_file="val.jsonl"),
)

train_cfg = dict(max_epochs=20)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=100),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.001, by_epoch=False),
]
auto_scale_lr = dict(base_batch_size=4)
