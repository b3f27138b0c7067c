"""The task of finding the boxes that an index has labels for."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

import numpy as np
from torch import Tensor, nn

from ..data.boxes import Boxes
from ..data.dataset import preparation_of
from ..data.index import Index
from ..data.sweeps import within
from ..errors import InputError
from ..progress import warn
from ..settings import first_with, type_name
from ..workflow.steps import SampleResult
from ..workflow.task import IndexTask, reads_index
from .box_metric import COLUMNS, BoxScores, box_ap
from .dataset import BoxDataset
from .model_settings import AUTOWARE_CHANNELS, PREFIXES, filled_in


def is_detector_on_index(model: object, data: Mapping[str, Any]) -> bool:
    return isinstance(model, Mapping) and type_name(model) in PREFIXES and reads_index(data)


def score_boxes(
    results: Sequence[SampleResult], classes: Sequence[str], box: Sequence[float]
) -> BoxScores:
    return box_ap([x.predicted.within(box) for x in results], [x.truth for x in results], classes)


@dataclass(frozen=True)
class BoxTask(IndexTask):
    kind, manual, classes_setting = "a detector", "detectors.md", "class_names"
    records_key, records_name, metrics = "boxes", "boxes", ("mAP",)
    dataset_class = BoxDataset

    cell_size: float | None = None
    bright_intensity: float | None = None  # what "auto" scales the brightest points to
    # These two are from `completed`.
    anchors: Sequence[Sequence[float]] = ()
    pillar_channels: int = AUTOWARE_CHANNELS

    @property
    def _has_anchors(self) -> bool:
        return type_name(self.model) == "VoxelNet"

    def check_settings(self) -> None:
        super().check_settings()
        for name in ("cell_size", "bright_intensity"):
            value = getattr(self, name)
            if not (isinstance(value, (int, float)) and 0 < value < np.inf):
                raise InputError(f"{name} is {value!r}, but it must be a positive number")
        box = np.array(self.point_cloud_range, float)
        if box.shape != (6,) or not (box[:3] < box[3:]).all():
            raise InputError(
                f"point_cloud_range is {self.point_cloud_range}, but it must be x_min, y_min, "
                "z_min, x_max, y_max, z_max"
            )

    def model_settings(self) -> dict[str, Any]:
        assert self.point_cloud_range and self.cell_size
        columns = 5 if self.dataset_settings("train").get("sweeps") else 4
        pillars = {"in_channels": columns, "feat_channels": [self.pillar_channels]}
        box = [float(edge) for edge in self.point_cloud_range]
        return filled_in(self.model, box, self.cell_size, self.classes, self.anchors, pillars)

    def build_model(self) -> nn.Module:
        from .models import build_detector  # here, as it needs mmdet3d

        if self._has_anchors and not self.anchors:
            self.build_dataset("train")  # which says that the labels for them are missing
        return build_detector(self.model_settings())

    def _automatic_scale(self, index: Index) -> float:
        *_, bright = preparation_of(index).intensity or [0]
        return float(f"{(self.bright_intensity or 1) / bright:.3g}") if bright else 1.0

    def _training_boxes(self) -> Boxes:
        """Those whose centres are in range."""
        dataset = BoxDataset(**self.dataset_settings("train"))
        box, truths = dataset.point_cloud_range, dataset.truths.values()
        found = Boxes(*(np.concatenate([each[part] for each in truths]) for part in (0, 1)))
        centres = found.boxes[:, :3]
        is_in_range = within(centres, box[:3], box[3:])
        if not is_in_range.any():
            example = f", but one at {centres[0].round(1).tolist()}" if len(centres) else ""
            raise InputError(
                f"{dataset.index.path} has no box of {self.classes} in the range {box}{example}; "
                "change point_cloud_range or class_names"
            )
        return found.take(is_in_range)

    def _typical_boxes(self) -> list[list[float]]:
        """Each class's median length, width, height and bottom."""
        boxes, labels, _ = self._training_boxes()
        shapes = np.column_stack([boxes[:, 3:6], boxes[:, 2] - boxes[:, 5] / 2])
        by_class = (
            shapes[labels == at] if at in labels else shapes for at in range(len(self.classes))
        )
        return [np.median(each, 0).round(2).tolist() for each in by_class]

    def settings_in(self, weights: Mapping[str, Tensor]) -> dict[str, Any]:
        pillars = weights.get("pts_voxel_encoder.pfn_layers.0.linear.weight")
        return {} if pillars is None else {"pillar_channels": len(pillars)}

    def completed(self, trained: Mapping[str, Any]) -> BoxTask:
        anchors = trained.get("anchors") or ()
        if self._has_anchors and not anchors and self._training_index():
            anchors = self._typical_boxes()
        channels = trained.get("pillar_channels", self.pillar_channels)
        task = super().completed(trained)
        return dataclasses.replace(task, anchors=anchors, pillar_channels=channels)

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

    def _inspector_settings(self, split: str) -> dict[str, Any]:
        filled = dataclasses.replace(self, model=self.model_settings())
        return {**filled._voxel_settings(split), "box_classes": self.classes}

    def check_data(self) -> None:
        super().check_data()
        labels = self._training_boxes().labels
        missing = [name for label, name in enumerate(self.classes) if label not in labels]
        if missing:
            warn(f"No training box of {missing} is in range, so the model cannot learn them.")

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

    def picture_settings(self, model: Any, predicted: Boxes, truth: Boxes | None) -> dict[str, Any]:
        return {"true_boxes": truth, "predicted_boxes": predicted}
