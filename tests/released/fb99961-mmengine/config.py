# The config of the run in this folder, as mmvoxel read it.
custom_imports = {"imports": ["mmvoxel.registry"]}
model = {
    "type": "mmvoxel.MapTRv2Lidar",
    "lidar_encoder": {
        "voxelize": {
            "type": "mmvoxel.Voxelization",
            "voxel_size": [1, 1, 0.5],
            "max_num_points": 10,
            "max_voxels": (90000, 120000),
        },
        "voxel_encoder": {"type": "mmvoxel.MeanVoxelEncoder"},
        "backbone": {
            "type": "mmvoxel.SparseEncoder",
            "in_channels": 5,
            "output_channels": 4,
            "block_type": "conv_module",
            "encoder_channels": ((4,), (4,)),
            "encoder_paddings": ((1,), (1,)),
            "norm_cfg": {"type": "BN1d", "momentum": 0.05},
            "base_channels": 4,
        },
    },
    "bev_resolution": 1.0,
    "neck": {"channels": (8,), "convs": 1},
    "head": {
        "instances": 8,
        "extra_instances": 0,
        "points": 4,
        "dims": 2,
        "width": 8,
        "layers": 1,
        "heads": 2,
        "hidden": 8,
        "dropout": 0,
        "variant": "maptr",
    },
    "loss": {"mask": 10.0, "mask_per_class": True, "mask_thickness": 1},
}
point_cloud_range = [-24.0, -12.0, -1.0, 24.0, 12.0, 3.0]
map_classes = ["divider", "ped_crossing", "boundary"]
data_root = "data"
dataset = {"intensity_scale": 0.25}
data = {
    "samples_per_gpu": 2,
    "workers_per_gpu": 0,
    "train": {
        "ann_file": "train.jsonl",
        "augment": {"flip_x": 0.5, "flip_y": 0.5, "rotate": (-0.1, 0.1)},
    },
    "val": {"ann_file": "val.jsonl"},
}
train_cfg = {"type": "EpochBasedTrainLoop", "max_epochs": 2, "val_interval": 1}
optim_wrapper = {
    "type": "OptimWrapper",
    "optimizer": {"type": "AdamW", "lr": 0.0006, "weight_decay": 0.01},
    "clip_grad": {"max_norm": 35},
}
param_scheduler = [
    {"type": "LinearLR", "start_factor": 0.3333333333333333, "by_epoch": False, "end": 3},
    {"type": "CosineAnnealingLR", "eta_min_ratio": 0.001, "by_epoch": False},
]
auto_scale_lr = {"enable": False, "base_batch_size": 32}
default_hooks = {
    "logger": {"type": "LoggerHook", "interval": 1},
    "checkpoint": {
        "type": "CheckpointHook",
        "interval": 1,
        "max_keep_ckpts": 3,
        "save_best": "mAP",
    },
}
visualizer = {"type": "Visualizer", "vis_backends": [{"type": "LocalVisBackend"}]}
randomness = {"seed": 0, "deterministic": False}
