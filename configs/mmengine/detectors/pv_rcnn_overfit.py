# A small PV-RCNN that learns one KITTI frame by heart on a CPU, to show that its ops train.
_base_ = ["mmdet3d::pv_rcnn/pv_rcnn_8xb2-80e_kitti-3d-3class.py"]

point_cloud_range = [0, -12.8, -3, 38.4, 12.8, 1]
grid = dict(point_cloud_range=point_cloud_range, voxel_size=[0.1, 0.1, 0.1])
# The stock momentum of 0.01 would leave the running statistics behind in so short a run.
norm_1d, norm_2d = (dict(type=kind, eps=1e-3, momentum=0.1) for kind in ("BN1d", "BN2d"))
narrow = dict(norm_cfg=norm_2d, sample_nums=(8, 8), mlp_channels=((16,), (16,)))
levels = [(1, (0.4, 0.8)), (2, (0.8, 1.2)), (4, (1.2, 2.4)), (8, (2.4, 4.8))]
floor = [0, -12.8, -1.7, 38.4, 12.8, -1.7]

model = dict(
    data_preprocessor=dict(voxel_layer=grid),
    middle_encoder=dict(
        sparse_shape=[41, 256, 384],
        encoder_channels=[[16]] + [[16] * 3] * 3,
        output_channels=32,
        norm_cfg=norm_1d,
    ),
    points_encoder=dict(
        **grid,
        num_keypoints=1024,
        norm_cfg=norm_2d,
        fused_out_channel=32,
        bev_feat_channel=64,
        rawpoints_sa_cfgs=narrow,
        voxel_sa_cfgs_list=[
            dict(type="StackedSAModuleMSG", in_channels=16, scale_factor=s, radius=r, **narrow)
            for s, r in levels
        ],
    ),
    backbone=dict(in_channels=64, layer_nums=[1, 1], out_channels=[32, 64], norm_cfg=norm_2d),
    neck=dict(in_channels=[32, 64], out_channels=[32, 32], norm_cfg=norm_2d),
    rpn_head=dict(in_channels=64, feat_channels=64, anchor_generator=dict(ranges=[floor] * 3)),
    roi_head=dict(
        semantic_head=dict(in_channels=224),
        bbox_roi_extractor=dict(grid_size=4, roi_layer=dict(in_channels=32, **narrow)),
        bbox_head=dict(in_channels=32, grid_size=4, dropout_ratio=0.0),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=256, nms_post=64, max_num=64), rcnn=dict(sampler=dict(num=48))
    ),
)

pipeline = [
    dict(type="LoadPointsFromFile", coord_type="LIDAR", load_dim=4, use_dim=4),
    dict(type="LoadAnnotations3D"),
    dict(type="PointsRangeFilter", point_cloud_range=point_cloud_range),
    dict(type="Pack3DDetInputs", keys=["points", "gt_bboxes_3d", "gt_labels_3d"]),
]
steps = 200
train_dataloader = dict(
    batch_size=1,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(times=steps, dataset=dict(pipeline=pipeline)),
)
test_dataloader = dict(dataset=dict(pipeline=[*pipeline[::2], dict(pipeline[3], keys=["points"])]))
train_cfg = dict(max_epochs=1)
val_cfg = val_dataloader = val_evaluator = None
param_scheduler = [dict(type="OneCycleLR", eta_max=0.005, total_steps=steps, by_epoch=False)]
default_hooks = dict(checkpoint=dict(interval=1))
