"""The task of finding the boxes that an index has labels for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Mapping, Sequence

import numpy as np
from torch import Tensor, nn

from ..data.boxes import Boxes
from ..data.sweeps import within
from ..errors import InputError
from ..ops import VoxelGrid
from ..progress import warn
from ..settings import first_with
from ..workflow.steps import SampleResult
from ..workflow.task import IndexTask
from .box_metric import COLUMNS, BoxScores, box_ap
from .dataset import BoxDataset
from .model_settings import AUTOWARE_CHANNELS, filled_in


def score_boxes(found: Sequence[SampleResult], classes: list[str], box: list[float]) -> BoxScores:
    return box_ap([x.predicted.within(box) for x in found], [x.truth for x in found], classes)


@dataclass(frozen=True)
class BoxTask(IndexTask):
    kind, classes_setting, dataset_class = "a detector", "class_names", BoxDataset
    records_key, records_name, metric = "boxes", "boxes", "mAP"

    cell_size: float = 0
    anchors: Sequence[Sequence[float]] = ()  # this and the next are from `completed`
    pillar_channels: int = AUTOWARE_CHANNELS

    def check_settings(self) -> None:
        super().check_settings()
        for name in ("cell_size", "bright_intensity"):
            value = getattr(self, name)
            if not (isinstance(value, (int, float)) and 0 < value < np.inf):
                raise InputError(f"{name} is {value!r}, but it must be a positive number")

    def model_settings(self) -> dict[str, Any]:
        columns = 5 if self.dataset_settings("train").get("sweeps") else 4
        pillars = {"in_channels": columns, "feat_channels": [self.pillar_channels]}
        grid = VoxelGrid([self.cell_size] * 3, self.point_cloud_range or ())
        return filled_in(self.model, grid, self.classes, self.anchors, pillars)

    def build_model(self) -> nn.Module:
        from .models import build_detector  # here, as it needs mmdet3d

        return build_detector(self.model_settings())

    def _typical_boxes(self) -> list[list[float]]:
        """Each class's median length, width, height and bottom, in the training data's range."""
        dataset = BoxDataset(**self.dataset_settings("train"))
        box, truths = dataset.point_cloud_range, dataset.truths.values()
        boxes, labels = (np.concatenate([each[part] for each in truths]) for part in (0, 1))
        is_used, typical = within(boxes, box[:3], box[3:]), []
        if not is_used.any():
            example = f", but one at {boxes[0, :3].round(1).tolist()}" if len(boxes) else ""
            raise InputError(
                f"{dataset.index.path} has no box of {self.classes} in the range {box}{example}; "
                "change point_cloud_range or class_names"
            )
        shapes = np.column_stack([boxes[:, 3:6], boxes[:, 2] - boxes[:, 5] / 2])
        for label, name in enumerate(self.classes):
            own = is_used & (labels == label)
            if not own.any():
                warn(f"No training box of {name!r} is in range, so the model cannot learn it.")
            typical.append(np.median(shapes[own if own.any() else is_used], 0).round(2).tolist())
        return typical

    def settings_in(self, weights: Mapping[str, Tensor]) -> dict[str, Any]:
        pillars = weights.get("pts_voxel_encoder.pfn_layers.0.linear.weight")
        return {} if pillars is None else {"pillar_channels": len(pillars)}

    def completed(self, trained: Mapping[str, Any]) -> BoxTask:
        has_anchors = "bbox_head" in self.model
        anchors = (trained.get("anchors") or self._typical_boxes()) if has_anchors else ()
        channels = trained.get("pillar_channels", self.pillar_channels)
        return replace(super().completed(trained), anchors=anchors, pillar_channels=channels)

    def _weight_settings(self) -> dict[str, Any]:
        model = self.model_settings()
        layer, anchors = model["data_preprocessor"]["voxel_layer"], first_with(model, "sizes")
        shapes = zip(anchors.get("sizes", ()), anchors.get("ranges", ()))
        return {
            "class_names": self.classes,
            "point_cloud_range": layer["point_cloud_range"],
            "voxel_size": layer["voxel_size"],
            "intensity_scale": self._intensity_scale(),
            "anchors": [[*size, box[2]] for size, box in shapes] or None,
        }

    def _voxel_settings(self, split: str) -> dict[str, Any]:
        filled = replace(self, model=self.model_settings())
        return {**IndexTask._voxel_settings(filled, split), "box_classes": self.classes}

    def check_data(self) -> None:
        super().check_data()
        self._typical_boxes()

    def as_records(self, found: Boxes) -> list[dict[str, Any]]:
        pairs = zip(found.boxes.tolist(), found.labels.tolist())
        records = [{"box": box, "cls_name": self.classes[at], "type": at} for box, at in pairs]
        for record, score in zip(records, () if found.scores is None else found.scores):
            record["confidence_level"] = float(score)
        return records

    def score(self, results: Sequence[SampleResult], model: Any) -> BoxScores:
        return score_boxes(results, self.classes, model.point_cloud_range)

    def score_names(self) -> list[str]:
        ones = np.ones((len(self.classes), len(COLUMNS)))
        return list(BoxScores(self.classes, ones, ones[:, 0], ones[:, 0]).as_dict())
