"""Polylines for unlabelled clouds. This needs the `maps` extra, and mmengine or mmcv 1.x."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any, Sequence, Union

import numpy as np
import torch

from .data.sweeps import as_features
from .diagnostics.diagnosis import diagnose
from .diagnostics.pictures import draw_scene
from .engine.checkpoints import load_weights
from .engine.config import build_model
from .errors import InputError
from .hosts.config import load_map_config
from .io.points import read_points
from .maps.results import as_vectors

__all__ = ["MapPredictor"]

PathLike = Union[str, os.PathLike]


class MapPredictor:
    """A trained map model, to call on one cloud at a time.

    Args:
        config: the config that trained the checkpoint.
        device: by default a GPU, if there is one.
        options: overrides of the config, each "KEY=VALUE".
    """

    def __init__(
        self,
        config: PathLike,
        checkpoint: PathLike,
        device: str | torch.device | None = None,
        options: Sequence[str] = (),
    ) -> None:
        settings = load_map_config(str(config), options)
        self._intensity_scale = settings.data.test.get("intensity_scale", 1.0)
        self._model = build_model(settings)
        load_weights(self._model, str(checkpoint))
        self._model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()

    def __call__(
        self,
        cloud: PathLike | np.ndarray,
        picture: PathLike | None = None,
        score_thr: float = 0.3,
        **reader_options: Any,
    ) -> list[dict[str, Any]]:
        """The polylines as MapTR's vectors: `pts`, `cls_name`, `type` and `confidence_level`.

        Args:
            cloud: a point file, or an array of x, y, z and intensity. It is taken as one sweep.
            picture: a PNG file to draw them in.
            score_thr: the least score to keep.
            reader_options: for `read_points`.
        """
        if isinstance(cloud, (str, os.PathLike)):
            name, points = str(cloud), read_points(cloud, **reader_options)
        else:
            name, points = "The cloud", np.asarray(cloud, dtype=np.float64)
        if points.ndim != 2 or points.shape[1] < 3:
            raise InputError(f"cloud has shape {points.shape}, but it must be (N, 3 or more)")
        model = self._model
        problem = diagnose(points, model.point_cloud_range)
        if problem:
            warnings.warn(f"{name}: {problem.message}", stacklevel=2)
        features = as_features(points, self._intensity_scale)
        (found,) = model.predict([torch.from_numpy(features)])
        if picture:
            box, title = model.point_cloud_range, Path(name).name
            draw_scene(Path(picture), features, box, model.classes, None, found, score_thr, title)
        vectors = as_vectors(found, model.classes)
        return [vector for vector in vectors if vector["confidence_level"] >= score_thr]
