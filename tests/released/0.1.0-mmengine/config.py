auto_scale_lr = dict(base_batch_size=32, enable=False)
custom_imports = dict(
    imports=[
        "mmvoxel.registry",
    ]
)
data = dict(
    samples_per_gpu=2,
    test=dict(
        ann_file="val.jsonl",
        classes=[
            "divider",
            "ped_crossing",
            "boundary",
        ],
        data_root="data",
        intensity_scale=0.25,
        point_cloud_range=[
            -24.0,
            -12.0,
            -1.0,
            24.0,
            12.0,
            3.0,
        ],
        type="mmvoxel.MapDataset",
    ),
    train=dict(
        ann_file="train.jsonl",
        augment=dict(flip_x=0.5, flip_y=0.5),
        classes=[
            "divider",
            "ped_crossing",
            "boundary",
        ],
        data_root="data",
        intensity_scale=0.25,
        point_cloud_range=[
            -24.0,
            -12.0,
            -1.0,
            24.0,
            12.0,
            3.0,
        ],
        type="mmvoxel.MapDataset",
    ),
    val=dict(
        ann_file="val.jsonl",
        classes=[
            "divider",
            "ped_crossing",
            "boundary",
        ],
        data_root="data",
        intensity_scale=0.25,
        point_cloud_range=[
            -24.0,
            -12.0,
            -1.0,
            24.0,
            12.0,
            3.0,
        ],
        type="mmvoxel.MapDataset",
    ),
    workers_per_gpu=0,
)
data_root = "data"
dataset = dict(intensity_scale=0.25)
default_hooks = dict(
    checkpoint=dict(interval=1, max_keep_ckpts=3, save_best="mAP", type="CheckpointHook"),
    logger=dict(interval=50, type="LoggerHook"),
)
device = "cpu"
launcher = "none"
load_from = None
map_classes = [
    "divider",
    "ped_crossing",
    "boundary",
]
model = dict(
    bev_resolution=1.0,
    classes=[
        "divider",
        "ped_crossing",
        "boundary",
    ],
    head=dict(
        dims=2,
        dropout=0,
        extra_instances=0,
        heads=2,
        hidden=8,
        instances=8,
        layers=1,
        points=4,
        width=8,
    ),
    lidar_encoder=dict(
        backbone=dict(
            base_channels=4,
            block_type="conv_module",
            encoder_channels=(
                (4,),
                (4,),
            ),
            encoder_paddings=(
                (1,),
                (1,),
            ),
            in_channels=5,
            norm_cfg=dict(momentum=0.05, type="BN1d"),
            output_channels=4,
            type="mmvoxel.SparseEncoder",
        ),
        voxel_encoder=dict(type="mmvoxel.MeanVoxelEncoder"),
        voxelize=dict(
            max_num_points=10,
            max_voxels=(
                90000,
                120000,
            ),
            type="mmvoxel.Voxelization",
            voxel_size=[
                1,
                1,
                0.5,
            ],
        ),
    ),
    loss=dict(mask=10.0, mask_per_class=True, mask_thickness=1),
    neck=dict(channels=(8,), convs=1),
    point_cloud_range=[
        -24.0,
        -12.0,
        -1.0,
        24.0,
        12.0,
        3.0,
    ],
    type="mmvoxel.MapTRv2Lidar",
)
optim_wrapper = dict(
    clip_grad=dict(max_norm=35),
    optimizer=dict(lr=0.0006, type="AdamW", weight_decay=0.01),
    type="OptimWrapper",
)
param_scheduler = [
    dict(by_epoch=False, end=500, start_factor=0.3333333333333333, type="LinearLR"),
    dict(by_epoch=False, eta_min_ratio=0.001, type="CosineAnnealingLR"),
]
point_cloud_range = [
    -24.0,
    -12.0,
    -1.0,
    24.0,
    12.0,
    3.0,
]
randomness = dict(deterministic=False, seed=0)
resume = False
train_cfg = dict(max_epochs=2, type="EpochBasedTrainLoop", val_interval=2)
train_dataloader = dict(
    batch_size=2,
    collate_fn=dict(type="mmvoxel.collate"),
    dataset=dict(
        ann_file="train.jsonl",
        augment=dict(flip_x=0.5, flip_y=0.5),
        classes=[
            "divider",
            "ped_crossing",
            "boundary",
        ],
        data_root="data",
        intensity_scale=0.25,
        point_cloud_range=[
            -24.0,
            -12.0,
            -1.0,
            24.0,
            12.0,
            3.0,
        ],
        type="mmvoxel.MapDataset",
    ),
    num_workers=0,
    sampler=dict(shuffle=True, type="DefaultSampler"),
)
val_cfg = dict()
val_dataloader = dict(
    batch_size=1,
    collate_fn=dict(type="mmvoxel.collate"),
    dataset=dict(
        ann_file="val.jsonl",
        classes=[
            "divider",
            "ped_crossing",
            "boundary",
        ],
        data_root="data",
        intensity_scale=0.25,
        point_cloud_range=[
            -24.0,
            -12.0,
            -1.0,
            24.0,
            12.0,
            3.0,
        ],
        type="mmvoxel.MapDataset",
    ),
    num_workers=0,
    sampler=dict(shuffle=False, type="DefaultSampler"),
)
val_evaluator = dict(
    classes=[
        "divider",
        "ped_crossing",
        "boundary",
    ],
    dims=2,
    type="mmvoxel.MapMetric",
)
visualizer = dict(
    type="Visualizer",
    vis_backends=[
        dict(type="LocalVisBackend"),
        dict(type="TensorboardVisBackend"),
    ],
)
work_dir = "mmengine"
