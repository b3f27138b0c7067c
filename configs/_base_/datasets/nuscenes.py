# In the lidar's frame: x to the right, y ahead.
point_cloud_range = [-15.0, -30.0, -5.0, 15.0, 30.0, 3.0]
map_classes = ["divider", "ped_crossing", "boundary"]
data_root = "data/nuscenes"

dataset = dict(sweeps=9, remove_close=1.0, intensity_scale=1 / 255)
data = dict(
    samples_per_gpu=4,
    workers_per_gpu=4,
    train=dict(
        ann_file="train.jsonl",
        augment=dict(flip_x=0.5, flip_y=0.5, rotate=(-0.1, 0.1), scale=(0.95, 1.05)),
    ),
    val=dict(ann_file="val.jsonl"),
)
