# A start for your own data: see docs/own-data.md. This is the small model, which a CPU can train;
# with a GPU, inherit maptrv2_lidar_av2_maptr_head.py and set dataset.intensity_scale="auto".
_base_ = ["./maptrv2_lidar_custom.py"]

model = dict(head=dict(variant="maptr"))
