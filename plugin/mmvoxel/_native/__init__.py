"""The bridge to voxel_layer: its interface, loading it, calling it, and defining ops on it."""
