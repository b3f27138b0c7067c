# MapTRv2's schedule, for mmengine's runner.
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=24, val_interval=2)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=6e-4, weight_decay=0.01),
    clip_grad=dict(max_norm=35),
)
# The warm-up takes 500 steps. With no `end`, the cosine spans however many epochs the run has.
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, by_epoch=False, end=501),
    dict(type="CosineAnnealingLR", eta_min_ratio=1e-3, by_epoch=True),
]
auto_scale_lr = dict(enable=False, base_batch_size=32)

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=3, save_best="mAP"),
)
visualizer = dict(
    type="Visualizer",
    vis_backends=[dict(type="LocalVisBackend"), dict(type="TensorboardVisBackend")],
)
