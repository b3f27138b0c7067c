"""The export of mmdet3d's PointPillars, SECOND and CenterPoint, from points to boxes."""

from __future__ import annotations

import copy
from typing import Any, Mapping, Sequence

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
from ..detection.task import DetectionTask
from ..errors import InputError
from ..layers import LidarBranch
from ..layers.finite_rows import finite_rows
from ..settings import dicts_in, type_name
from ..train.checkpoints import read_checkpoint
from ..train.weights import load_all_weights
from .boxes import Boxes, compare_boxes, compare_maps
from .exportable import MADE_UP_POINTS, Agreement, Case, Exportable, made_up_cloud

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

    def __init__(self, detector: Base3DDetector, prefix: str) -> None:
        super().__init__()
        neck = getattr(detector, f"{prefix}neck", nn.Identity())
        self.trunk = nn.Sequential(getattr(detector, f"{prefix}backbone"), neck)
        self.head = getattr(detector, f"{prefix}bbox_head")

    def forward(self, bev: Tensor) -> tuple[Tensor, ...]:
        outputs = self.head(self.trunk(bev))
        return *_DECODERS[type(self.head).__name__](self.head, outputs), *tree_flatten(outputs)[0]


class _Whole(nn.Module):
    def __init__(self, branch: LidarBranch, dense: _Dense) -> None:
        super().__init__()
        self.branch, self.dense = branch, dense

    def forward(self, points: Tensor) -> tuple[Tensor, ...]:
        outputs = self.dense(self.branch([points]))
        rows = (outputs[2] >= 0).nonzero().squeeze(1)
        return *(each.index_select(0, rows) for each in outputs[:3]), *outputs[3:]


class ExportableDetector(Exportable):
    branch: LidarBranch
    output_names = ("boxes", "scores", "labels")

    def __init__(self, task: DetectionTask, checkpoint: str, is_split: bool) -> None:
        parts = _parts_of(task.model)
        if is_split and type_name(parts["middle_encoder"]) != "SparseEncoder":
            raise InputError(
                "--split needs a sparse encoder, but this model has pillars; leave it out"
            )
        init_default_scope(task.scope)
        self._prefix = prefix = _PREFIXES[type_name(task.model)]
        self.detector = revert_sync_batchnorm(MODELS.build(task.model)).eval()
        load_all_weights(self.detector, read_checkpoint(checkpoint), task)
        self.branch = _branch_of(self.detector, prefix, parts).eval()
        self._dense = _Dense(self.detector, prefix).eval()
        self.module = self._dense if is_split else _Whole(self.branch, self._dense).eval()
        reducer, is_mean = parts["voxel_encoder"], type_name(parts["voxel_encoder"]) in _MEANS
        self._columns = (parts["middle_encoder"] if is_mean else reducer).get("in_channels", 4)
        steps = list(dicts_in([task.datasets["test"]]))
        loading = [{**x, "type": type_name(x)} for x in steps if "LoadPoints" in type_name(x)]
        self.facts = {
            "classes": next((x["classes"] for x in steps if "classes" in x), None),
            "point_cloud_range": list(self.branch.voxelize.point_cloud_range),
            "columns": _column_names(loading)[: self._columns],
            "loading": loading,
        }

    def made_up_cases(self) -> list[Case]:
        box = self.facts["point_cloud_range"]
        return [
            Case(f"A made-up frame (points: {count:,})", made_up_cloud(box, count, self._columns))
            for count in MADE_UP_POINTS
        ]

    def own_case(self, frames: Frames, sample: Sample) -> Case:
        """As one sweep, with zeros in any column but x, y, z and the intensity."""
        reader = SweepReader(frames.root, frames.reader)
        sweep = reader.merge(sample, reader.read(sample.frame))
        points = np.zeros((len(sweep), self._columns), np.float32)
        for at, name in enumerate(self.facts["columns"]):
            points[:, at] = sweep[:, POINT_COLUMNS.index(name)] if name in POINT_COLUMNS else 0
        return Case(f"The frame {sample.token!r}", points)

    def inputs(self, case: Case) -> dict[str, np.ndarray]:
        return {"points": case.points}

    def _head_outputs(self, points: np.ndarray) -> Any:
        """By the detector's own parts. Its `predict` fails where there is no voxel."""
        given = {
            "inputs": {"points": [finite_rows(torch.from_numpy(points))]},
            "data_samples": [Det3DDataSample()],
        }
        found = self.detector.data_preprocessor(given)["inputs"]["voxels"]
        reducer = getattr(self.detector, f"{self._prefix}voxel_encoder")
        middle = getattr(self.detector, f"{self._prefix}middle_encoder")
        features = reducer(found["voxels"], found["num_points"], found["coors"])
        return self._dense.head(self._dense.trunk(middle(features, found["coors"], 1)))

    def compare(self, case: Case, outputs: Sequence[np.ndarray]) -> Agreement:
        nested, head = self._head_outputs(case.points), self._dense.head
        (maps, layout), has_centres = tree_flatten(nested), type(head).__name__ == "CenterHead"
        logits = [task[0]["heatmap"] for task in nested] if has_centres else nested[0]
        are_logits = [any(each is other for other in logits) for each in maps]

        def decode(flat: list[Tensor]) -> Boxes:
            given = tree_unflatten(flat, layout)
            (found,) = head.predict_by_feat(
                *[given] if has_centres else given, batch_input_metas=[_METAS]
            )
            results = found.bboxes_3d.tensor, found.scores_3d, found.labels_3d
            return Boxes(*(each.numpy() for each in results))

        in_maps = compare_maps(outputs[3:], maps)
        in_boxes = compare_boxes(Boxes(*outputs[:3]), maps, are_logits, decode)
        return Agreement(in_maps.holds and in_boxes.holds, f"{in_maps.account}; {in_boxes.account}")
