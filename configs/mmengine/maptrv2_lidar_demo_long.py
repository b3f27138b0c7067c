_base_ = ["./maptrv2_lidar_demo.py"]

data = dict(train=dict(augment=dict(rotate=(-0.05, 0.05), scale=(0.95, 1.05))))
train_cfg = dict(max_epochs=6, val_interval=2)
