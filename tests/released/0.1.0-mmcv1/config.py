custom_imports = dict(imports=["mmvoxel.registry"])
model = dict(
    point_cloud_range=[-24.0, -12.0, -1.0, 24.0, 12.0, 3.0],
    classes=["divider", "ped_crossing", "boundary"],
    type="mmvoxel.MapTRv2Lidar",
    lidar_encoder=dict(
        voxelize=dict(
            type="mmvoxel.Voxelization",
            voxel_size=[1, 1, 0.5],
            max_num_points=10,
            max_voxels=(90000, 120000),
        ),
        voxel_encoder=dict(type="mmvoxel.MeanVoxelEncoder"),
        backbone=dict(
            type="mmvoxel.SparseEncoder",
            in_channels=5,
            output_channels=4,
            block_type="conv_module",
            encoder_channels=((4,), (4,)),
            encoder_paddings=((1,), (1,)),
            norm_cfg=dict(type="BN1d", momentum=0.05),
            base_channels=4,
        ),
    ),
    bev_resolution=1.0,
    neck=dict(channels=(8,), convs=1),
    head=dict(
        instances=8,
        extra_instances=0,
        points=4,
        dims=2,
        width=8,
        layers=1,
        heads=2,
        hidden=8,
        dropout=0,
    ),
    loss=dict(mask=10.0, mask_per_class=True, mask_thickness=1),
)
point_cloud_range = [-24.0, -12.0, -1.0, 24.0, 12.0, 3.0]
map_classes = ["divider", "ped_crossing", "boundary"]
data_root = "data"
dataset = dict(intensity_scale=0.25)
data = dict(
    samples_per_gpu=2,
    workers_per_gpu=0,
    train=dict(
        point_cloud_range=[-24.0, -12.0, -1.0, 24.0, 12.0, 3.0],
        classes=["divider", "ped_crossing", "boundary"],
        intensity_scale=0.25,
        type="mmvoxel.MapDataset",
        data_root="data",
        ann_file="train.jsonl",
        augment=dict(flip_x=0.5, flip_y=0.5),
    ),
    val=dict(
        point_cloud_range=[-24.0, -12.0, -1.0, 24.0, 12.0, 3.0],
        classes=["divider", "ped_crossing", "boundary"],
        intensity_scale=0.25,
        type="mmvoxel.MapDataset",
        data_root="data",
        ann_file="val.jsonl",
    ),
    test=dict(
        point_cloud_range=[-24.0, -12.0, -1.0, 24.0, 12.0, 3.0],
        classes=["divider", "ped_crossing", "boundary"],
        intensity_scale=0.25,
        type="mmvoxel.MapDataset",
        data_root="data",
        ann_file="val.jsonl",
    ),
)
runner = dict(type="EpochBasedRunner", max_epochs=2)
optimizer = dict(type="AdamW", lr=0.0006, weight_decay=0.01)
optimizer_config = dict(grad_clip=dict(max_norm=35))
lr_config = dict(
    policy="CosineAnnealing",
    by_epoch=False,
    min_lr_ratio=0.001,
    warmup="linear",
    warmup_iters=500,
    warmup_ratio=0.3333333333333333,
)
auto_scale_lr = dict(enable=False, base_batch_size=32)
evaluation = dict(interval=2, save_best="mAP")
checkpoint_config = dict(interval=1, max_keep_ckpts=3)
log_config = dict(
    interval=50, hooks=[dict(type="TextLoggerHook"), dict(type="TensorboardLoggerHook")]
)
