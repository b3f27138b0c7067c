# As MapTRv2 reads nuScenes. The range's z is that of its lift.
point_cloud_range = [-15.0, -30.0, -10.0, 15.0, 30.0, 10.0]
map_classes = ["divider", "ped_crossing", "boundary"]
data_root = "data/nuscenes"

dataset = dict(images=dict(size=(480, 800), scale=0.5))
data = dict(
    samples_per_gpu=4,
    workers_per_gpu=4,
    train=dict(ann_file="train.jsonl", jitter=True),
    val=dict(ann_file="val.jsonl"),
)
