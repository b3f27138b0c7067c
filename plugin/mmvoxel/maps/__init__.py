"""A MapTRv2-style map model on the lidar branch, in plain torch, and its metric."""
