_base_ = ["./nuscenes.py"]

# In the vehicle's frame: x ahead, y to the left.
point_cloud_range = [-30.0, -15.0, -5.0, 30.0, 15.0, 3.0]
data_root = "data/av2"

# One sweep has three times the points of nuScenes'. MapTRv2 scores every fourth sample.
dataset = dict(sweeps=2, remove_close=0.0)
data = dict(val=dict(load_interval=4))
