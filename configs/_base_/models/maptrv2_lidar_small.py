# The same model, small enough to train on two CPU cores.
_base_ = ["./maptrv2_lidar.py"]

model = dict(
    lidar_encoder=dict(
        voxelize=dict(voxel_size=[0.25, 0.25, 0.5]),
        backbone=dict(
            output_channels=48,
            block_type="conv_module",
            norm_cfg=dict(type="BN1d", momentum=0.05),
            encoder_channels=((16,), (32,), (48,)),
            encoder_paddings=((1,), (1,), (1,)),
        ),
    ),
    bev_resolution=1.0,
    neck=dict(channels=(48, 64, 96), convs=2),
    head=dict(
        instances=20,
        extra_instances=0,
        points=10,
        width=64,
        layers=3,
        heads=4,
        hidden=128,
        dropout=0,
    ),
    loss=dict(mask=10.0, mask_per_class=True, mask_thickness=1),
)
