# PointPillars for your own boxes. Set data_root, class_names and point_cloud_range.
# The layers are those of mmdet3d's model for KITTI. The grid and the anchors are filled in.
_base_ = ["../../_base_/own_boxes.py"]

cell_size = 0.16
bright_intensity = 0.6  # as in KITTI

model = dict(
    type="VoxelNet",
    data_preprocessor=dict(voxel_layer=dict(max_num_points=32)),
    voxel_encoder=dict(type="PillarFeatureNet", feat_channels=[64]),
    middle_encoder=dict(type="PointPillarsScatter"),
    backbone=dict(
        type="SECOND", out_channels=[64, 128, 256], layer_nums=[3, 5, 5], layer_strides=[2, 2, 2]
    ),
    neck=dict(type="SECONDFPN", out_channels=[128, 128, 128], upsample_strides=[1, 2, 4]),
    bbox_head=dict(
        type="Anchor3DHead",
        assign_per_class=True,
        anchor_generator=dict(type="AlignedAnchor3DRangeGenerator", reshape_out=False),
        loss_cls=dict(type="mmdet.FocalLoss", use_sigmoid=True),
    ),
    train_cfg=dict(
        assigner=dict(
            type="Max3DIoUAssigner",
            iou_calculator=dict(type="BboxOverlapsNearest3D"),
            pos_iou_thr=0.55,
            neg_iou_thr=0.4,
            min_pos_iou=0.1,
        ),
        pos_weight=-1,
    ),
    test_cfg=dict(use_rotate_nms=True, nms_thr=0.01, score_thr=0.1, nms_pre=1000, max_num=200),
)
