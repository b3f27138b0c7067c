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
from .engine.map_config import build_model, dataset_settings
from .engine.weights import load_all_weights
from .errors import InputError
from .hosts.checkpoints import read_checkpoint
from .hosts.config import load_map_config
from .io.points import read_points
from .maps.results import as_vectors

__all__ = ["MapPredictor"]

PathLike = Union[str, os.PathLike]


class MapPredictor:
    """A trained map model, to call on one cloud at a time.

    Args:
        config: the config that trained the checkpoint: a file, or a name like `mmvoxel::PATH`.
        checkpoint: a .pth file. It is refused if it was trained with other classes, another
            range, or any other setting that changes what its weights mean.
        device: by default a GPU, if there is one.
        options: overrides of the config, each "KEY=VALUE".

    Example:
        >>> predictor = MapPredictor("mine.py", "work_dirs/mine/epoch_24.pth")  # doctest: +SKIP
        >>> [each["cls_name"] for each in predictor("scan.pcd")]  # doctest: +SKIP
        ['boundary', 'divider']
    """

    def __init__(
        self,
        config: PathLike,
        checkpoint: PathLike,
        device: str | torch.device | None = None,
        options: Sequence[str] = (),
    ) -> None:
        settings = load_map_config(str(config), options)
        self._intensity_scale = dataset_settings(settings, "test").get("intensity_scale", 1.0)
        self._model = build_model(settings)
        load_all_weights(self._model, read_checkpoint(str(checkpoint)), settings)
        self._model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()

    def __call__(
        self,
        cloud: PathLike | np.ndarray,
        picture: PathLike | None = None,
        score_thr: float = 0.3,
        **reader_options: Any,
    ) -> list[dict[str, Any]]:
        """Predicts one cloud's polylines.

        Args:
            cloud: a point file, or an (N, 3 or more) array of x, y, z and intensity. It is taken
                as one sweep.
            picture: a PNG file to draw them in.
            score_thr: the least score to keep.
            reader_options: for `read_points`.

        Returns:
            MapTR's vectors, by falling score. Each is a dict of `pts`, a (points, 2 or 3) list in
            metres, `pts_num`, `cls_name`, its label `type`, and `confidence_level`.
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
        (found,) = model.predict_samples([{"points": torch.from_numpy(features)}])
        vectors = as_vectors(found, model.classes)
        if picture:
            box, title = model.point_cloud_range, Path(name).name
            draw_scene(Path(picture), features, box, model.classes, None, found, score_thr, title)
        return [vector for vector in vectors if vector["confidence_level"] >= score_thr]
