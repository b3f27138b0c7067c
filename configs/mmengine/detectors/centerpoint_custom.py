# CenterPoint with pillars, for your own boxes. Set data_root, class_names and point_cloud_range.
# The layers are those of mmdet3d's model for nuScenes. The grid and the heads are filled in.
_base_ = ["../../_base_/own_boxes.py"]

cell_size = 0.2
bright_intensity = 100.0  # as in nuScenes

model = dict(
    type="CenterPoint",
    data_preprocessor=dict(voxel_layer=dict(max_num_points=32)),
    pts_voxel_encoder=dict(type="PillarFeatureNet", in_channels=5, legacy=False),
    pts_middle_encoder=dict(type="PointPillarsScatter"),
    pts_backbone=dict(
        type="SECOND", out_channels=[64, 128, 256], layer_nums=[3, 5, 5], layer_strides=[2, 2, 2]
    ),
    pts_neck=dict(
        type="SECONDFPN",
        out_channels=[128, 128, 128],
        upsample_strides=[0.5, 1, 2],
        use_conv_for_no_stride=True,
    ),
    pts_bbox_head=dict(
        type="CenterHead",
        common_heads=dict(reg=(2, 2), height=(1, 2), dim=(3, 2), rot=(2, 2), vel=(2, 2)),
        separate_head=dict(type="SeparateHead", final_kernel=3),
        bbox_coder=dict(type="CenterPointBBoxCoder"),
        loss_bbox=dict(type="mmdet.L1Loss", loss_weight=0.25),
    ),
    train_cfg=dict(pts=dict(dense_reg=1, gaussian_overlap=0.1, max_objs=500, min_radius=2)),
    test_cfg=dict(pts=dict(score_threshold=0.1, nms_type="rotate", nms_thr=0.1, post_max_size=200)),
)
