# MapTRv2 at its published size, on the lidar branch of MapTR's fusion model.
# The range and the classes come from the dataset's file, and every grid follows from them.
custom_imports = dict(imports=["mmvoxel.registry"])
allow_tf32 = True  # in training on a GPU, as by default in the torch that MapTR trained on

model = dict(
    type="mmvoxel.MapTRv2Lidar",
    lidar_encoder=dict(
        voxelize=dict(
            type="mmvoxel.Voxelization",
            voxel_size=[0.1, 0.1, 0.2],
            max_num_points=10,
            max_voxels=(90000, 120000),
        ),
        voxel_encoder=dict(type="mmvoxel.MeanVoxelEncoder"),
        backbone=dict(
            type="mmvoxel.SparseEncoder",
            in_channels=5,
            output_channels=128,
            block_type="basicblock",
            encoder_channels=((16, 16, 32), (32, 32, 64), (64, 64, 128), (128, 128)),
            encoder_paddings=((0, 0, 1), (0, 0, 1), (0, 0, (0, 1, 1)), (0, 0)),
        ),
    ),
    bev_resolution=0.3,
    neck=dict(channels=(128, 256), convs=3),
    # For a new model, set variant="maptr", as the configs named *_maptr_head.py do.
    head=dict(
        variant="light", instances=50, extra_instances=300, points=20, dims=2, width=256, layers=6
    ),
)
