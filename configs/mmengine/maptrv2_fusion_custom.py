# A start for your own cameras and lidar, which a CPU can train: see docs/own-data.md. With a GPU,
# inherit maptrv2_fusion_nuscenes.py in its place.
_base_ = ["./maptrv2_lidar_custom_maptr_head.py"]

model = dict(
    type="mmvoxel.MapTRv2",
    camera_encoder=dict(
        backbone=dict(name="resnet18", stages=2, pretrained="hf://timm/resnet18.a1_in1k"),
        depth_blocks=1,
        aspp_channels=0,
        oversample=1,
        grid_mask=0,
        depth_weight=1.0,
        ground_z=None,  # measured in each frame's points
    ),
)
dataset = dict(images=dict(size=(160, 288)))
data = dict(train=dict(jitter=True))
optim_wrapper = dict(paramwise_cfg=dict(custom_keys={"camera_branch.backbone": dict(lr_mult=0.1)}))
