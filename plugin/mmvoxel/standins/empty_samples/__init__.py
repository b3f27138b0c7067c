"""Lets another project's detector take samples that have no voxel.

Such a detector reads its batch size from its last voxel, so it loses empty samples at the end. We
add their maps, all zeros, where its voxels become a dense map. That is exact.

Some batches also need rows: for SyncBN and DDP if all is empty, or for a second stage that samples
points. There, each empty cloud gets two placeholder points, and its map is cleared.

`dense_maps.py` does both. The other files find the batch in each family of detectors.
"""
