"""A map model's export, and how its polylines are compared with the eager model's."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Sequence

import numpy as np
import torch

from ..data.index import Sample
from ..data.polylines import Polylines
from ..data.recordings.frames import Frames
from ..data.sweeps import POINT_COLUMNS, as_features
from ..data.views import Views
from ..errors import InputError
from ..maps.inference import CAMERA_INPUTS, OUTPUTS, DenseMapInference, MapInference
from ..maps.task import MapTask
from ..progress import say
from ..train.predictors import open_predictor
from .exportable import MADE_UP_POINTS, Agreement, Case, Exportable, made_up_cloud

SCORE_TOLERANCE, LINE_TOLERANCE = 1e-4, 0.01  # the second in metres


def _made_up_views(
    module: MapInference, size: Sequence[int], cameras: int, random: np.random.Generator
) -> Views:
    """Noise from a ring of cameras, with the calibration that the model trained on average."""
    height, width = size
    intrinsics = np.array([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]])
    pixel_to_camera = np.linalg.inv(intrinsics)
    matrices = np.tile(np.eye(4), (cameras, 1, 1))
    for matrix, yaw in zip(matrices, random.uniform(0, 2 * np.pi, cameras)):
        cos, sin = np.cos(yaw), np.sin(yaw)
        matrix[:3, :3] = np.array([[sin, 0, cos], [-cos, 0, sin], [0, -1, 0]]) @ pixel_to_camera
    usual = module.model.camera_branch.depth_net.calibration_norm.running_mean.numpy()
    images = torch.from_numpy(random.uniform(0, 255, (cameras, 3, *size)).astype(np.float32))
    extents, calibration = np.tile(size, (cameras, 1)), np.tile(usual, (cameras, 1))
    return Views(images, extents, matrices, np.linalg.inv(matrices), calibration)


def differences(found: Polylines, expected: Polylines) -> tuple[float, float]:
    """The largest difference in a score, and in a vertex.

    Lines of nearly equal score may swap places, and so the last few may be others altogether.
    """
    scores, wanted = np.asarray(found.scores), np.asarray(expected.scores)
    apart = np.linalg.norm(np.array(found.lines)[:, None] - np.array(expected.lines), axis=-1)
    may_pair = np.abs(scores[:, None] - wanted) <= SCORE_TOLERANCE
    may_pair &= found.labels[:, None] == expected.labels
    nearest = np.where(may_pair, apart.max(-1), np.inf).min(1)
    may_be_new = scores <= wanted[-1] + 2 * SCORE_TOLERANCE
    may_be_new[: (len(scores) + 1) // 2] = False  # or equal scores would excuse every line
    is_new = may_be_new & (nearest > LINE_TOLERANCE)
    return float(np.abs(scores - wanted).max()), float(nearest[~is_new].max())


class ExportableMap(Exportable):
    """A split file takes exactly `cameras`."""

    module: MapInference
    output_names = OUTPUTS

    def __init__(self, task: MapTask, checkpoint: str, is_split: bool, cameras: int | None) -> None:
        self._predictor = open_predictor(task, checkpoint)
        model = self._predictor.model
        settings = self._predictor.dataset_settings
        self._cameras, whole = cameras, MapInference(model, settings["intensity_scale"])
        if bool(cameras) != (is_split and "camera" in model.sensors):
            raise InputError(
                "--split fixes every shape, so give the number of cameras as --cameras"
                if not cameras
                else "--cameras is for --split and a model that has cameras; leave it out"
            )
        if model.mixed_precision:
            say("The config has mixed_precision, but the file and its comparison are in float32.")
            model.mixed_precision = False
        self.module = DenseMapInference(model) if is_split else whole
        self.branch, self.intensity_scale = model.lidar_branch, whole.intensity_scale
        self.facts = {"classes": model.classes, "point_cloud_range": model.point_cloud_range}
        self.facts.update(self._predictor.facts())

    def made_up_cases(self) -> list[Case]:
        random, model, cases = np.random.default_rng(0), self.module.model, []
        for count, cameras in zip(MADE_UP_POINTS, (2, self._cameras or 3, 1, 1)):
            points = made_up_cloud(model.point_cloud_range, count, len(POINT_COLUMNS))
            points[:, 3] /= self.intensity_scale or 1
            points[7::97, 3], cameras, views = np.inf, min(cameras, self._cameras or 3), None
            if "camera" in model.sensors:
                views = _made_up_views(self.module, self.facts["images"]["size"], cameras, random)
            parts = {"lidar": f"points: {count:,}", "camera": f"cameras: {cameras}"}
            about = ", ".join(parts[each] for each in model.sensors)
            cases.append(Case(f"A made-up frame ({about})", points, views))
        return [cases[0], *{case.name: case for case in cases[1:]}.values()]

    def frames_in(self, path: Path, **given: Any) -> Frames:
        return self._predictor.frames_in(path, **given)

    def own_case(self, frames: Frames, sample: Sample) -> Case:
        if len(sample.cameras) > (self._cameras or len(sample.cameras)):
            raise InputError(
                f"the frame {sample.token!r} has {len(sample.cameras)} cameras, but --cameras is "
                f"{self._cameras}; raise it"
            )
        item = self._predictor.prepare(frames, sample, intensity_scale=1.0)
        return Case(f"The frame {sample.token!r}", item["points"].numpy(), item.get("views"))

    def inputs(self, case: Case) -> dict[str, np.ndarray]:
        found = {"points": case.points} if self.branch else {}
        if not case.views:
            return found
        for name in CAMERA_INPUTS:
            found[name] = np.asarray(getattr(case.views, name))[case.views.present]
            if self._cameras:
                filler = np.nan if name == "pixel_to_lidar" else 0
                fixed = np.full((self._cameras, *found[name].shape[1:]), filler, np.float32)
                fixed[: len(found[name])] = found[name]
                found[name] = fixed
        return found

    def compare(self, case: Case, outputs: Sequence[np.ndarray]) -> Agreement:
        (scores, labels, lines), views = outputs, case.views
        if views and self._cameras:  # or a ray could end on the other side of a cell's edge
            views = views._replace(pixel_to_lidar=views.pixel_to_lidar.astype(np.float32))
        points = torch.from_numpy(as_features(case.points, self.intensity_scale or 0, merged=True))
        (expected,) = self.module.model.predict_samples([{"points": points, "views": views}])
        in_scores, in_lines = differences(Polylines(list(lines), labels, scores), expected)
        return Agreement(
            in_scores <= SCORE_TOLERANCE and in_lines <= LINE_TOLERANCE,
            f"scores differ by {in_scores:.1e}, and polylines by {in_lines:.1e} m",
        )
