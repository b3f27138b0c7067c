# With MapTRv2's own head, which scores better than the light one: see docs/maps.md.
_base_ = ["./maptrv2_lidar_custom.py"]

model = dict(head=dict(variant="maptr"))
