# MapTRv2's schedule, for the runner of mmcv 1.x.
runner = dict(type="EpochBasedRunner", max_epochs=24)
optimizer = dict(type="AdamW", lr=6e-4, weight_decay=0.01)
optimizer_config = dict(grad_clip=dict(max_norm=35))
lr_config = dict(
    policy="CosineAnnealing",
    min_lr_ratio=1e-3,
    warmup="linear",
    warmup_iters=500,
    warmup_ratio=1 / 3,
)
auto_scale_lr = dict(enable=False, base_batch_size=32)

evaluation = dict(interval=2, save_best="mAP")
checkpoint_config = dict(interval=1, max_keep_ckpts=3)
log_config = dict(
    interval=50, hooks=[dict(type="TextLoggerHook"), dict(type="TensorboardLoggerHook")]
)
