# The small lidar model with a small camera branch, which two CPU cores can train from nothing.
_base_ = ["./maptrv2_lidar_small.py"]

model = dict(
    type="mmvoxel.MapTRv2",
    camera_encoder=dict(
        backbone=dict(name="resnet18", stages=1, frozen_stages=0, frozen_norms=False),
        depths=(2.0, 28.0, 0.5),
        depth_blocks=1,
        aspp_channels=0,
        oversample=1,
        grid_mask=0,
        depth_weight=1.0,
        ground_z=0.0,
    ),
    head=dict(variant="maptr"),
)
