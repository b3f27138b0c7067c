# As MapTRv2 reads Argoverse 2, whose front camera stands upright.
_base_ = ["./nuscenes_cameras.py"]

point_cloud_range = [-30.0, -15.0, -5.0, 30.0, 15.0, 3.0]
data_root = "data/av2"

dataset = dict(images=dict(size=(640, 640), scale=0.3, canvas=(2048, 2048)))
data = dict(val=dict(load_interval=4))
