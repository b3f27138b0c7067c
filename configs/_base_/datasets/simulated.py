point_cloud_range = [-24.0, -12.0, -1.0, 24.0, 12.0, 3.0]
map_classes = ["divider", "ped_crossing", "boundary"]
data_root = "data/simulated"

# This gives intensity about the spread of x and y, which a short training needs.
dataset = dict(intensity_scale=0.25)
data = dict(
    samples_per_gpu=2,
    workers_per_gpu=0,
    train=dict(ann_file="train.jsonl", augment=dict(flip_x=0.5, flip_y=0.5)),
    val=dict(ann_file="val.jsonl"),
)
