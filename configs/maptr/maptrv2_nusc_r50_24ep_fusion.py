# MapTRv2 with camera and lidar. Copy this to projects/configs/maptrv2/ in a checkout of MapTR's
# `maptrv2` branch; docs/migration.md has the steps.
_base_ = ["./maptrv2_nusc_r50_24ep.py"]
plugin = True
custom_imports = dict(imports=["mmvoxel.registry"])

lidar_range = [-15.0, -30.0, -5.0, 15.0, 30.0, 3.0]

model = dict(
    type="mmvoxel.MapTRv2Fusion",
    modality="fusion",
    lidar_encoder=dict(
        voxelize=dict(
            voxel_size=[0.1, 0.1, 0.2],
            point_cloud_range=lidar_range,
            max_num_points=10,
            max_voxels=(90000, 120000),
            coord_order="xyz",
        ),
        backbone=dict(
            type="mmvoxel.SparseEncoder",
            in_channels=5,
            output_channels=128,
            block_type="basicblock",
            encoder_channels=((16, 16, 32), (32, 32, 64), (64, 64, 128), (128, 128)),
            encoder_paddings=((0, 0, 1), (0, 0, 1), (0, 0, (1, 1, 0)), (0, 0)),
        ),
    ),
    pts_bbox_head=dict(
        transformer=dict(
            modality="fusion",
            fuser=dict(type="ConvFuser", in_channels=[256, 256], out_channels=256),
        )
    ),
)

# A list cannot be extended by a config, so both pipelines are given whole. They do not crop the
# points: the voxelizer does, and so can say where they lay if none is in range.
load_images = [
    dict(type="LoadMultiViewImageFromFiles", to_float32=True),
    dict(type="RandomScaleImageMultiViewImage", scales=[0.5]),
]
normalize = dict(
    type="NormalizeMultiviewImage",
    mean=[123.675, 116.28, 103.53],
    std=[58.395, 57.12, 57.375],
    to_rgb=True,
)
load_points = dict(type="LoadPointsFromFile", coord_type="LIDAR", load_dim=5, use_dim=5)
add_sweeps = dict(
    type="CustomLoadPointsFromMultiSweeps",
    sweeps_num=9,
    load_dim=5,
    use_dim=5,
    pad_empty_sweeps=True,
    remove_close=True,
)
bundle = dict(
    type="DefaultFormatBundle3D",
    with_gt=False,
    with_label=False,
    class_names=["divider", "ped_crossing", "boundary"],
)

train_pipeline = [
    *load_images,
    dict(type="PhotoMetricDistortionMultiViewImage"),
    normalize,
    load_points,
    # Depth comes from the key frame alone, as in the camera model.
    dict(
        type="CustomPointToMultiViewDepth", downsample=1, grid_config=dict(depth=[1.0, 35.0, 0.5])
    ),
    dict(type="PadMultiViewImageDepth", size_divisor=32),
    add_sweeps,
    bundle,
    dict(type="CustomCollect3D", keys=["img", "gt_depth", "points"]),
]
test_pipeline = [
    *load_images,
    normalize,
    load_points,
    dict(add_sweeps, test_mode=True),  # the newest nine, and not nine at random
    dict(
        type="MultiScaleFlipAug3D",
        img_scale=(1600, 900),
        pts_scale_ratio=1,
        flip=False,
        transforms=[
            dict(type="PadMultiViewImage", size_divisor=32),
            bundle,
            dict(type="CustomCollect3D", keys=["img", "points"]),
        ],
    ),
]

data = dict(
    train=dict(pipeline=train_pipeline, modality=dict(use_lidar=True)),
    val=dict(pipeline=test_pipeline, modality=dict(use_lidar=True)),
    test=dict(pipeline=test_pipeline, modality=dict(use_lidar=True)),
)
evaluation = dict(pipeline=test_pipeline)
