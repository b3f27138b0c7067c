"""The map model's score, as a metric of mmengine's."""

from __future__ import annotations

from typing import Sequence

from mmengine import MMLogger
from mmengine.evaluator import BaseMetric

from ... import distributed
from ...maps import evaluation
from ...maps.base import SampleResult


class MapMetric(BaseMetric):
    """Chamfer AP. Results travel through torch.distributed, so nodes need share no folder."""

    default_prefix = ""

    def __init__(self, classes: Sequence[str], dims: int = 2) -> None:
        super().__init__(prefix="")
        self.classes, self.dims = classes, dims

    def process(self, data_batch: object, data_samples: Sequence[SampleResult]) -> None:
        self.results.extend(data_samples)

    def compute_metrics(self, results: Sequence[SampleResult]) -> dict[str, float]:
        scores = evaluation.score(results, self.classes, self.dims)
        MMLogger.get_current_instance().info("Validation:\n%s", scores.table())
        return scores.as_dict()

    def evaluate(self, size: int) -> dict[str, float]:
        results = distributed.gather_in_order((each.position, each) for each in self.results)
        self.results.clear()
        return distributed.on_first_rank(lambda: self.compute_metrics(results))
