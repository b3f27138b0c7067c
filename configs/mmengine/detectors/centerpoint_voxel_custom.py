# The same with our sparse encoder in the place of pillars, as in mmdet3d's 0.1 m model.
_base_ = ["./centerpoint_custom.py"]

cell_size = 0.1

model = dict(
    data_preprocessor=dict(voxel_layer=dict(max_num_points=10)),
    pts_voxel_encoder=dict(_delete_=True, type="mmvoxel.MeanVoxelEncoder", num_features=5),
    pts_middle_encoder=dict(
        type="mmvoxel.SparseEncoder",
        in_channels=5,
        encoder_channels=((16, 16, 32), (32, 32, 64), (64, 64, 128), (128, 128)),
        encoder_paddings=((0, 0, 1), (0, 0, 1), (0, 0, [0, 1, 1]), (0, 0)),
        block_type="basicblock",
    ),
    pts_backbone=dict(
        in_channels=256, out_channels=[128, 256], layer_nums=[5, 5], layer_strides=[1, 2]
    ),
    pts_neck=dict(out_channels=[256, 256], upsample_strides=[1, 2]),
)
