"""The export of mmdet3d's PointPillars, SECOND and CenterPoint, from points to boxes."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence, cast

import numpy as np
import torch
from mmdet3d.models import Base3DDetector
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import init_default_scope
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.fusion import fuse_linear_bn_eval
from torch.utils._pytree import tree_flatten, tree_unflatten

from ..data.index import Sample
from ..data.recordings.frames import Frames
from ..data.sweeps import POINT_COLUMNS, SweepReader
from ..detection.box_decoding import decode_anchors, decode_centres
from ..detection.box_task import BoxTask
from ..detection.models import centred
from ..errors import InputError
from ..layers import LidarBranch
from ..layers.finite_rows import finite_rows
from ..maps.inference import features_of
from ..settings import dicts_in, type_name
from ..task import Task
from ..train.checkpoints import read_checkpoint
from ..train.predictors import open_predictor
from ..train.weights import load_all_weights
from .boxes import Boxes, compare_boxes, compare_maps
from .exportable import MADE_UP_POINTS, Agreement, Case, Exportable, made_up_cloud
from .pillars import HEAD_OUTPUTS, PillarEncoder, autoware_maps

_PREFIXES = {"VoxelNet": "", "MVXFasterRCNN": "pts_", "CenterPoint": "pts_"}
_DECODERS: dict[str, Any] = {"Anchor3DHead": decode_anchors, "CenterHead": decode_centres}
_MEANS = ("HardSimpleVFE", "MeanVoxelEncoder")
_KNOWN_PARTS = {
    "data_preprocessor": ("Det3DDataPreprocessor", "VoxelDataPreprocessor"),
    "voxel_encoder": (*_MEANS, "PillarFeatureNet", "HardVFE"),
    "middle_encoder": ("SparseEncoder", "PointPillarsScatter"),
    "bbox_head": tuple(_DECODERS),
    "separate_head": ("SeparateHead",),
    "bbox_coder": ("DeltaXYZWLHRBBoxCoder", "CenterPointBBoxCoder"),
}
Step = Callable[[Tensor], Tensor]
_METAS = {"box_type_3d": LiDARInstance3DBoxes}


def _refusal(what: str) -> InputError:
    return InputError(
        f"{what} cannot be exported. Of mmdet3d's detectors, only PointPillars, SECOND and "
        "CenterPoint can, with their usual parts; to run this one, use `mmvoxel test`"
    )


def _parts_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The model's settings, by VoxelNet's names."""
    name = type_name(settings)
    if name not in _PREFIXES:
        raise _refusal(name)
    parts = {key.replace("pts_", "", 1): each for key, each in settings.items() if each}
    for key in ("img_backbone", "fusion_layer"):
        if key in parts:
            raise _refusal(f"{name} with the {key} {type_name(parts[key])}")
    for key, part in {**parts["bbox_head"], **parts}.items():
        if key in _KNOWN_PARTS and type_name(part) not in _KNOWN_PARTS[key]:
            raise _refusal(f"{name} with the {key} {type_name(part)}")
    if parts["data_preprocessor"].get("voxel_type", "hard") != "hard":
        raise _refusal(f"{name} with {parts['data_preprocessor']['voxel_type']} voxels")
    return parts


def _column_names(loading: Sequence[Mapping[str, Any]]) -> list[str]:
    """What the test pipeline leaves in each column."""
    names = ["x", "y", "z", "intensity", *(f"column {at} of the file" for at in range(4, 64))]
    for step in loading:
        merges = "MultiSweeps" in step["type"]
        if merges:
            names[4:5] = ["time_lag"]
        used = step.get("use_dim", [0, 1, 2, 4] if merges else 3)  # mmdet3d's defaults
        names = names[:used] if isinstance(used, int) else [names[at] for at in used]
    return names


def _with_norms_folded(encoder: nn.Module) -> nn.Module:
    """A copy. onnxruntime 1.17 would fold them itself, into an op that it then refuses."""
    encoder = copy.deepcopy(encoder)
    layer: Any
    for layer in list(encoder.modules()):
        if hasattr(layer, "linear") and isinstance(getattr(layer, "norm", None), _BatchNorm):
            layer.linear, layer.norm = fuse_linear_bn_eval(layer.linear, layer.norm), nn.Identity()
    return encoder


class _WithSpareVoxel(nn.Module):
    """A graph cannot know whether there are any voxels, and a pillar encoder must have one."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = _with_norms_folded(encoder)

    def forward(self, *voxels: Tensor) -> Tensor:
        padded = (torch.cat([each.new_ones(1, *each.shape[1:]), each]) for each in voxels)
        return self.encoder(*padded).narrow(0, 1, voxels[0].shape[0])


def _branch_of(detector: Base3DDetector, prefix: str, parts: dict[str, Any]) -> LidarBranch:
    """mmdet3d's sparse encoder becomes ours, which has an ONNX form and a branch's file."""
    layer = detector.data_preprocessor.voxel_layer
    names = "voxel_size", "point_cloud_range", "max_num_points", "max_voxels"
    voxelize = {name: getattr(layer, name) for name in names}
    voxelize["coord_order"] = getattr(layer, "coord_order", "zyx")
    reducer, middle = (getattr(detector, prefix + x) for x in ("voxel_encoder", "middle_encoder"))
    is_mean = type_name(parts["voxel_encoder"]) in _MEANS
    reducer = {"num_features": reducer.num_features} if is_mean else _WithSpareVoxel(reducer)
    if type_name(parts["middle_encoder"]) != "SparseEncoder":
        return LidarBranch(voxelize, middle, reducer)
    branch = LidarBranch(voxelize, {**parts["middle_encoder"], "type": "SparseEncoder"}, reducer)
    branch.backbone.load_state_dict(middle.state_dict())
    return branch


class _Dense(nn.Module):
    """From the lidar's map to padded boxes, scores and labels, and then the head's own maps."""

    def __init__(self, detector: Base3DDetector, prefix: str, as_written: Step) -> None:
        super().__init__()
        self._as_written = as_written
        neck = getattr(detector, f"{prefix}neck", nn.Identity())
        self.trunk = nn.Sequential(getattr(detector, f"{prefix}backbone"), neck)
        self.head = getattr(detector, f"{prefix}bbox_head")

    def forward(self, bev: Tensor) -> tuple[Tensor, ...]:
        outputs = self.head(self.trunk(bev))
        boxes, scores, labels = _DECODERS[type(self.head).__name__](self.head, outputs)
        return self._as_written(boxes), scores, labels, *tree_flatten(outputs)[0]


class _ForAutoware(_Dense):
    def forward(self, spatial_features: Tensor) -> tuple[Tensor, ...]:
        return autoware_maps(self.head, self.head(self.trunk(spatial_features)))


class _Whole(nn.Module):
    def __init__(self, branch: LidarBranch, dense: _Dense, features: Step) -> None:
        super().__init__()
        self.branch, self.dense, self._features = branch, dense, features

    def forward(self, points: Tensor) -> tuple[Tensor, ...]:
        outputs = self.dense(self.branch([self._features(points)]))
        rows = (outputs[2] >= 0).nonzero().squeeze(1)
        return *(each.index_select(0, rows) for each in outputs[:3]), *outputs[3:]


class ExportableDetector(Exportable):
    """Of a config of mmdet3d's. The file has that pipeline's points, and mmdet3d's boxes."""

    branch: LidarBranch
    output_names: Sequence[str] = ("boxes", "scores", "labels")

    def __init__(self, task: Task, checkpoint: str, is_split: bool) -> None:
        detector, parts = self._open(task, checkpoint)
        self.detector = detector.eval()
        self._prefix = prefix = _PREFIXES[type_name(task.model)]
        self.branch = _branch_of(detector, prefix, parts).eval()
        self.facts["point_cloud_range"] = list(self.branch.voxelize.point_cloud_range)
        self._dense = _Dense(detector, prefix, self._as_written).eval()
        if is_split and type_name(parts["middle_encoder"]) == "PointPillarsScatter":
            net = _with_norms_folded(getattr(detector, f"{prefix}voxel_encoder"))
            columns, scale = self.facts["columns"], self.intensity_scale
            self.pillars = PillarEncoder(net, self.branch, columns, scale).eval()
        if self.pillars and type_name(parts["bbox_head"]) == "CenterHead":
            self._dense = _ForAutoware(detector, prefix, self._as_written).eval()
            self.output_names, self.map_name = HEAD_OUTPUTS, "spatial_features"
            self.facts["autoware"] = self.pillars.node_settings(self._dense.head)
        whole = _Whole(self.branch, self._dense, self._features).eval()
        self.module = self._dense if is_split else whole

    def _open(self, task: Any, checkpoint: str) -> tuple[Base3DDetector, dict[str, Any]]:
        parts = _parts_of(task.model)
        init_default_scope(task.scope)
        detector = revert_sync_batchnorm(MODELS.build(task.model))
        load_all_weights(detector, read_checkpoint(checkpoint), task)
        reducer, is_mean = parts["voxel_encoder"], type_name(parts["voxel_encoder"]) in _MEANS
        columns = (parts["middle_encoder"] if is_mean else reducer).get("in_channels", 4)
        steps = list(dicts_in([task.datasets["test"]]))
        loading = [{**x, "type": type_name(x)} for x in steps if "LoadPoints" in type_name(x)]
        self.facts = {
            "classes": next((x["classes"] for x in steps if "classes" in x), None),
            "columns": _column_names(loading)[:columns],
            "loading": loading,
        }
        return detector, parts

    def _features(self, points: Tensor) -> Tensor:
        """The detector's points, of the file's."""
        return points

    def _as_written(self, boxes: Tensor) -> Tensor:
        """The file's boxes, of the detector's."""
        return boxes

    def made_up_cases(self) -> list[Case]:
        box, columns = self.facts["point_cloud_range"], len(self.facts["columns"])
        return [
            Case(f"A made-up frame (points: {count:,})", made_up_cloud(box, count, columns))
            for count in MADE_UP_POINTS
        ]

    def own_case(self, frames: Frames, sample: Sample) -> Case:
        """As one sweep, with zeros in any column but x, y, z and the intensity."""
        reader = SweepReader(frames.root, frames.reader)
        sweep = reader.merge(sample, reader.read(sample.frame))
        points = np.zeros((len(sweep), len(self.facts["columns"])), np.float32)
        for at, name in enumerate(self.facts["columns"]):
            points[:, at] = sweep[:, POINT_COLUMNS.index(name)] if name in POINT_COLUMNS else 0
        return Case(f"The frame {sample.token!r}", points)

    def inputs(self, case: Case) -> dict[str, np.ndarray]:
        return {"points": case.points}

    def _head_outputs(self, points: np.ndarray) -> Any:
        """By the detector's own parts. Its `predict` fails where there is no voxel."""
        given = {
            "inputs": {"points": [finite_rows(self._features(torch.from_numpy(points)))]},
            "data_samples": [Det3DDataSample()],
        }
        found = self.detector.data_preprocessor(given)["inputs"]["voxels"]
        reducer = getattr(self.detector, f"{self._prefix}voxel_encoder")
        middle = getattr(self.detector, f"{self._prefix}middle_encoder")
        features = reducer(found["voxels"], found["num_points"], found["coors"])
        return self._dense.head(self._dense.trunk(middle(features, found["coors"], 1)))

    def compare(self, case: Case, outputs: Sequence[np.ndarray]) -> Agreement:
        nested, head = self._head_outputs(case.points), self._dense.head
        if isinstance(self._dense, _ForAutoware):
            return compare_maps(outputs, autoware_maps(head, nested))
        (maps, layout), has_centres = tree_flatten(nested), type(head).__name__ == "CenterHead"
        logits = [task[0]["heatmap"] for task in nested] if has_centres else nested[0]
        are_logits = [any(each is other for other in logits) for each in maps]

        def decode(flat: list[Tensor]) -> Boxes:
            given = tree_unflatten(flat, layout)
            (found,) = head.predict_by_feat(
                *[given] if has_centres else given, batch_input_metas=[_METAS]
            )
            results = self._as_written(found.bboxes_3d.tensor), found.scores_3d, found.labels_3d
            return Boxes(*(each.numpy() for each in results))

        in_maps = compare_maps(outputs[3:], maps)
        in_boxes = compare_boxes(Boxes(*outputs[:3]), maps, are_logits, decode)
        return Agreement(in_maps.holds and in_boxes.holds, f"{in_maps.account}; {in_boxes.account}")


class ExportableBoxModel(ExportableDetector):
    """Of a config on an index. The file takes a map model's points, and gives `predict`'s boxes."""

    def _open(self, task: Any, checkpoint: str) -> tuple[Base3DDetector, dict[str, Any]]:
        self._predictor = predictor = open_predictor(task, checkpoint)
        self.intensity_scale = predictor.dataset_settings["intensity_scale"]
        self.facts = {"classes": task.classes, "columns": POINT_COLUMNS, **predictor.facts()}
        return predictor.model, _parts_of(cast(BoxTask, predictor.task).model_settings())

    def _features(self, points: Tensor) -> Tensor:
        return features_of(points, self.intensity_scale or 0)[:, : self.detector.columns]

    def _as_written(self, boxes: Tensor) -> Tensor:
        return centred(boxes)

    def frames_in(self, path: Path, **given: Any) -> Frames:
        return self._predictor.frames_in(path, **given)

    def own_case(self, frames: Frames, sample: Sample) -> Case:
        item = self._predictor.prepare(frames, sample, intensity_scale=1.0)
        return Case(f"The frame {sample.token!r}", item["points"].numpy())
