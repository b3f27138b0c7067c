"""Importing this registers mmvoxel's names under mmengine."""

from __future__ import annotations

import functools
from typing import Any, Sequence

from mmengine import MMLogger, registry
from mmengine.evaluator import BaseMetric

from ... import distributed
from ...data.dataset import MapDataset, collate
from ...detection.box_task import score_boxes
from ...detection.dataset import BoxDataset
from ...layers.building import SCOPE
from ...maps.task import score_lines
from ...workflow.steps import SampleResult
from .shared import child_of, deferred, register_models


class _OwnNames(registry.Registry):
    """mmengine would build mmdet3d's class for a name that has our scope but is not ours."""

    def get(self, key: str) -> Any:
        default = registry.DefaultScope.get_current_instance()
        may_be_bare = default is not None and default.scope_name == SCOPE
        return super().get(key) if may_be_bare or "." in key or key in self.module_dict else None


class MapMetric(BaseMetric):
    """Chamfer AP. Results travel through torch.distributed, so nodes need share no folder."""

    default_prefix = ""

    def __init__(self, classes: Sequence[str], dims: int = 2) -> None:
        super().__init__(prefix="")
        self._score = lambda results: score_lines(results, classes, dims)

    def process(self, data_batch: object, data_samples: Sequence[SampleResult]) -> None:
        self.results.extend(data_samples)

    def compute_metrics(self, results: Sequence[SampleResult]) -> dict[str, float]:
        scores = self._score(results)
        MMLogger.get_current_instance().info("Validation:\n%s", scores.table())
        return scores.as_dict()

    def evaluate(self, size: int) -> dict[str, float]:
        results = distributed.gather_in_order((each.position, each) for each in self.results)
        self.results.clear()
        return distributed.on_first_rank(lambda: self.compute_metrics(results))


class BoxMetric(MapMetric):
    def __init__(self, classes: list[str], point_cloud_range: list[float]) -> None:
        super().__init__(classes)
        self._score = lambda results: score_boxes(results, classes, point_cloud_range)


_register = functools.partial(child_of, registry_class=_OwnNames)
register_models(registry.MODELS, _OwnNames)
_register(registry.MODELS, deferred(".detection.preprocessor", "VoxelDataPreprocessor"))
_register(registry.DATASETS, MapDataset, BoxDataset)
_register(registry.METRICS, MapMetric, BoxMetric)
_register(registry.FUNCTIONS, collate)
