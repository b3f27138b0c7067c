"""Importing this registers mmvoxel's names under mmcv 1.x."""

from mmcv.cnn import CONV_LAYERS, MODELS

from ...data.dataset import MapDataset
from ...other_packages import is_installed
from .shared import child_of, deferred, register_models, sparse_layers

register_models(MODELS)
child_of(CONV_LAYERS, *(each for each in sparse_layers() if "Conv" in each.__name__))
child_of(MODELS, deferred(".maps.maptr_fusion", "MapTRv2Fusion"))

if is_installed("mmdet"):
    # mmdet3d's own registry has no parent, and looks scoped names up in mmdet's.
    from mmdet.datasets import DATASETS

    child_of(DATASETS, MapDataset)
