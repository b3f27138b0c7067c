# Two samples, so that each epoch is one step, however many processes share it.
model = dict(type="TinyDetector")
data = dict(
    samples_per_gpu=1,
    workers_per_gpu=0,
    train=dict(type="TinyDataset"),
    val=dict(type="TinyDataset"),
    test=dict(type="TinyDataset"),
)
optimizer = dict(type="SGD", lr=0.1, momentum=0.9)
optimizer_config = dict(grad_clip=dict(max_norm=35))
lr_config = dict(policy="fixed")
runner = dict(type="EpochBasedRunner", max_epochs=2)
evaluation = dict(interval=2)
checkpoint_config = dict(interval=1)
log_config = dict(interval=1, hooks=[dict(type="TextLoggerHook")])
dist_params = dict(backend="nccl")
log_level = "INFO"
workflow = [("train", 1)]
gpu_ids = [0]
seed = 0
load_from = None
resume_from = None
