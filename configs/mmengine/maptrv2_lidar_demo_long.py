_base_ = ["./maptrv2_lidar_demo.py"]

train_cfg = dict(max_epochs=12, val_interval=2)
