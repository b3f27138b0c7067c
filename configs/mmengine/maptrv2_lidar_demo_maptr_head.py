# With MapTRv2's own head, which scores better than the light one: see docs/maps.md.
_base_ = ["./maptrv2_lidar_demo.py"]

model = dict(head=dict(variant="maptr"))

# Larger batches cost less for each scene, and short averages suit a run of only 1,000 steps.
data = dict(samples_per_gpu=4)
optim_wrapper = dict(optimizer=dict(lr=3e-3, betas=(0.8, 0.95)))
train_cfg = dict(val_interval=2)
default_hooks = dict(logger=dict(interval=100))
