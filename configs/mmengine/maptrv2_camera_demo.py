# Cameras alone. Training reads the lidar for its depths.
_base_ = ["./maptrv2_fusion_demo.py"]

model = dict(lidar_encoder=None)
data = dict(val=dict(use_lidar=False))
