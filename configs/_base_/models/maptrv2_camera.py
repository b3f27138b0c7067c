# MapTRv2's published camera model. Its checkpoints load into this as they are.
custom_imports = dict(imports=["mmvoxel.registry"])
allow_tf32 = True  # in training on a GPU, as by default in the torch that MapTR trained on

model = dict(
    type="mmvoxel.MapTRv2",
    camera_encoder=dict(
        backbone=dict(name="resnet50", pretrained="hf://timm/resnet50.tv_in1k"),
        depths=(1.0, 35.0, 0.5),
    ),
    bev_resolution=0.3,
    head=dict(variant="maptr", instances=50, extra_instances=300, points=20, width=256, layers=6),
)
