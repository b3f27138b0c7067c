# The camera model with the lidar branch of MapTR's fusion model, in MapTR's axis order.
_base_ = ["./maptrv2_camera.py"]

model = dict(
    lidar_encoder=dict(
        voxelize=dict(
            voxel_size=[0.1, 0.1, 0.2],
            max_num_points=10,
            max_voxels=(90000, 120000),
            coord_order="xyz",
        ),
        backbone=dict(
            in_channels=5,
            output_channels=128,
            block_type="basicblock",
            encoder_channels=((16, 16, 32), (32, 32, 64), (64, 64, 128), (128, 128)),
            encoder_paddings=((0, 0, 1), (0, 0, 1), (0, 0, (1, 1, 0)), (0, 0)),
        ),
    )
)
