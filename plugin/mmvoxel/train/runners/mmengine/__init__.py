"""mmengine, alone or with mmcv 2 and mmdet3d from 1.1."""
