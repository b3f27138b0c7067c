"""mmcv 1.x, with mmdet 2 and mmdet3d up to 1.0."""
