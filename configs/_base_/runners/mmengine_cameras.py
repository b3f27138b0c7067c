# The image backbone learns at a tenth of the rate.
_base_ = ["./mmengine.py"]

optim_wrapper = dict(paramwise_cfg=dict(custom_keys={"camera_branch.backbone": dict(lr_mult=0.1)}))
