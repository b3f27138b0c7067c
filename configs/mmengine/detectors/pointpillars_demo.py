# A small PointPillars, which a CPU trains on the simulated cars in minutes: `make demo-detector`.
_base_ = ["./pointpillars_custom.py"]

data_root = "data/simulated"
point_cloud_range = [-24.0, -12.0, -1.0, 24.0, 12.0, 3.0]
cell_size = 0.3

model = dict(
    data_preprocessor=dict(voxel_layer=dict(max_num_points=8)),
    voxel_encoder=dict(feat_channels=[16]),
    backbone=dict(out_channels=[32, 64], layer_nums=[2, 2], layer_strides=[2, 2]),
    neck=dict(out_channels=[32, 32], upsample_strides=[1, 2]),
)
data = dict(samples_per_gpu=2, workers_per_gpu=0, train=dict(paste=1))
train_cfg = dict(max_epochs=1)
