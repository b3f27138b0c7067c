"""mmdet3d's detectors, with the same weights, on the items of a `BoxDataset`."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np
import torch
from mmdet3d import models
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes
from mmengine import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from ..data.boxes import Boxes, wrap_angles
from ..settings import first_with, type_name
from ..workflow.steps import RunnerSteps, Samples
from .model_settings import PREFIXES


def centred(boxes: Tensor) -> Tensor:
    """Our seven numbers, of mmdet3d's boxes, which have the z of the bottom."""
    return torch.cat([boxes[:, :2], boxes[:, 2:3] + boxes[:, 5:6] / 2, boxes[:, 3:7]], 1)


class _OnFrames(RunnerSteps):
    sensors, ground_z = ("lidar",), None
    columns: int  # of the points, that it reads

    def _batch(self: Any, samples: Samples) -> tuple[dict[str, Any], list[Det3DDataSample]]:
        metas = {"box_type_3d": LiDARInstance3DBoxes}
        labelled = [Det3DDataSample(metainfo=metas) for _ in samples]
        width = 9 if isinstance(self, models.CenterPoint) else 7  # it must learn a velocity: zero
        for each, sample in zip(labelled, samples if self.training else ()):
            boxes, labels = map(torch.from_numpy, sample["boxes"][:2])
            boxes = F.pad(boxes.float(), (0, width - 7))
            boxes = LiDARInstance3DBoxes(boxes, width, origin=(0.5, 0.5, 0.5))
            each.gt_instances_3d = InstanceData(bboxes_3d=boxes, labels_3d=labels)
        clouds = [each["points"][:, : self.columns] for each in samples]
        batch = self.data_preprocessor({"inputs": {"points": clouds}, "data_samples": labelled})
        return batch["inputs"], batch["data_samples"]

    def forward(self: Any, samples: Samples) -> dict[str, Tensor]:
        losses = self.loss(*self._batch(samples))
        return {
            name: torch.stack(x).sum() if isinstance(x, list) else x for name, x in losses.items()
        }

    @torch.no_grad()
    def predict_samples(self: Any, samples: Samples) -> list[Boxes]:
        """In eval mode. Each frame's boxes, by falling score."""
        found = []
        for each in (x.pred_instances_3d.cpu() for x in self.predict(*self._batch(samples))):
            boxes, scores = centred(each.bboxes_3d.tensor).double().numpy(), each.scores_3d.numpy()
            boxes[:, 6] = wrap_angles(boxes[:, 6])
            order = np.argsort(-scores, kind="stable")
            found.append(Boxes(boxes, each.labels_3d.long().numpy(), scores).take(order))
        return found


def build_detector(settings: Mapping[str, Any]) -> models.Base3DDetector:
    name = type_name(settings)
    kind = type(name, (_OnFrames, getattr(models, name)), {"__module__": __name__})
    model = MODELS.build(ConfigDict(settings, type=kind, _scope_="mmdet3d"))
    encoders = [settings[PREFIXES[name] + part] for part in ("voxel_encoder", "middle_encoder")]
    model.columns = first_with(encoders, "in_channels")["in_channels"]
    model.point_cloud_range = model.data_preprocessor.voxel_layer.point_cloud_range
    return model
