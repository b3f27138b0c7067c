"""The adapters to the runners of mmcv 1.x and mmengine. Each has a file for each task."""
