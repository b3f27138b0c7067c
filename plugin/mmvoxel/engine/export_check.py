"""Compares an exported map model with the eager one, on made-up frames and on the user's."""

from __future__ import annotations

import itertools
import warnings
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

import numpy as np
import torch

from ..data.polylines import Polylines
from ..data.sources.unlabelled import Frames
from ..data.sweeps import as_features
from ..data.views import Views
from ..errors import ExportError
from ..maps.inference import OUTPUTS, MapInference
from .predict import FramePredictor

SCORE_TOLERANCE, LINE_TOLERANCE = 1e-4, 0.01  # the second in metres
MAX_OWN_FRAMES = 4  # of each folder or index


class Case(NamedTuple):
    name: str
    points: np.ndarray  # (N, 5), with the intensity as in the files
    views: Views | None

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        found = {"points": self.points}
        if self.views:
            present = self.views.present
            found["images"] = self.views.images.numpy()[present]
            found["pixel_to_lidar"] = self.views.pixel_to_lidar[present]
            found["calibration"] = self.views.calibration[present]
        return found


def _made_up_cloud(module: MapInference, count: int, random: np.random.Generator) -> np.ndarray:
    """Ground that is densest near the sensor, with points out of range and rows to drop."""
    low, high = np.reshape(module.model.point_cloud_range, (2, 3))
    shares = 0.5 + random.laplace(size=(count, 3)) * [0.12, 0.12, 0.02]
    shares[: count // 20] = shares[-1:] + random.normal(size=(count // 20, 3)) * 1e-3  # a crowd
    intensities = random.random(count) / (module.intensity_scale or 1)
    points = np.column_stack([low + shares * (high - low), intensities, random.random(count) / 2])
    points[5::97, :3], points[6::97, 0], points[7::97, 3] = 0, np.nan, np.inf
    return points.astype(np.float32)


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


def made_up_cases(module: MapInference, images: Mapping[str, Any] | None) -> list[Case]:
    """The first is the example to export with. The others have other sizes than it."""
    random, cases = np.random.default_rng(0), []
    sensors = module.model.sensors
    for points, cameras in ((1000, 2), (300_000, 3), (1, 1), (0, 1)):
        parts = {"lidar": f"points: {points:,}", "camera": f"cameras: {cameras}"}
        name = f"A made-up frame ({', '.join(parts[each] for each in sensors)})"
        views = None
        if images and "camera" in sensors:
            views = _made_up_views(module, images["size"], cameras, random)
        cases.append(Case(name, _made_up_cloud(module, points, random), views))
    return list({case.name: case for case in cases}.values())


def own_cases(predictor: FramePredictor, frames: Frames) -> Iterator[Case]:
    for sample in itertools.islice(frames.samples, MAX_OWN_FRAMES):
        item = predictor.prepare(frames, sample, intensity_scale=1.0)
        yield Case(f"The frame {sample.token!r}", item["points"].numpy(), item.get("views"))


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


def compare(module: MapInference, session: Any, case: Case) -> str:
    """Raises ExportError if they differ, and otherwise says by how little."""
    inputs = case.inputs
    scores, labels, lines = session.run(OUTPUTS, {x: inputs[x] for x in module.input_names})
    points = as_features(case.points, module.intensity_scale, merged=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the made-up frames are empty and crowded on purpose
        (expected,) = module.model.predict_samples(
            [{"points": torch.from_numpy(points), "views": case.views}]
        )
    in_scores, in_lines = differences(Polylines(list(lines), labels, scores), expected)
    said = f"{case.name}: scores differ by {in_scores:.1e}, and polylines by {in_lines:.1e} m"
    if not (in_scores <= SCORE_TOLERANCE and in_lines <= LINE_TOLERANCE):
        raise ExportError(
            f"onnxruntime does not give the eager model's results, so nothing was written. {said}; "
            f"the limits are {SCORE_TOLERANCE:g} and {LINE_TOLERANCE:g} m. A module of your own "
            "that branches on its data, or overrides `predict`, can cause this."
        )
    return said
