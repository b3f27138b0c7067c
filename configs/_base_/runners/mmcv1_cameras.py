# The image backbone learns at a tenth of the rate.
_base_ = ["./mmcv1.py"]

optimizer = dict(paramwise_cfg=dict(custom_keys={"camera_branch.backbone": dict(lr_mult=0.1)}))
