"""Importing this registers mmvoxel's names under mmengine."""

import functools
from typing import Any

from mmengine import registry

from ...data.dataset import MapDataset, collate
from ...layers.building import SCOPE
from .shared import child_of, deferred, register_models


class _OwnNames(registry.Registry):
    """mmengine would build mmdet3d's class for a name that has our scope but is not ours."""

    def get(self, key: str) -> Any:
        default = registry.DefaultScope.get_current_instance()
        may_be_bare = default is not None and default.scope_name == SCOPE
        return super().get(key) if may_be_bare or "." in key or key in self.module_dict else None


_register = functools.partial(child_of, registry_class=_OwnNames)
register_models(registry.MODELS, _OwnNames)
_register(registry.MODELS, deferred(".detection.preprocessor", "VoxelDataPreprocessor"))
_register(registry.DATASETS, MapDataset)
_register(registry.METRICS, deferred(".train.registries.map_metric", "MapMetric"))
_register(registry.FUNCTIONS, collate)
