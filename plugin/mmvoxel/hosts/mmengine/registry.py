"""Importing this registers mmvoxel's names under mmengine."""

from mmengine import registry

from ..registration import child_of, deferred, register_layers

register_layers(registry.MODELS)
child_of(
    registry.MODELS,
    deferred(".hosts.mmengine.runner", "MapTRv2Lidar"),
    deferred(".hosts.mmengine.preprocessor", "VoxelDataPreprocessor"),
)
child_of(registry.DATASETS, deferred(".data.dataset", "MapDataset"))
child_of(registry.METRICS, deferred(".hosts.mmengine.runner", "MapMetric"))
child_of(registry.FUNCTIONS, deferred(".data.dataset", "collate"))
