"""Polylines for unlabelled frames. This needs the `maps` extra, and mmengine or mmcv 1.x."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Iterator, Sequence, Union

import numpy as np
import torch

from .data.index import Sample, Sweep
from .data.sources.unlabelled import Frames, frames_in
from .errors import InputError
from .hosts.commands import load_predictor
from .maps.inference import MapInference

__all__ = ["MapPredictor"]

PathLike = Union[str, os.PathLike]


class MapPredictor:
    """A trained map model, to call on one cloud at a time, or to run over a folder or an index.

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
        self._predictor = load_predictor(str(config), str(checkpoint), device, options)

    def __call__(
        self,
        cloud: PathLike | np.ndarray,
        picture: PathLike | None = None,
        score_thr: float = 0.3,
        merged: bool = False,
        **reader_options: Any,
    ) -> list[dict[str, Any]]:
        """Predicts one cloud's polylines.

        Args:
            cloud: a point file, or an (N, 3 or more) array of x, y, z and intensity. It is taken
                as one sweep, and further columns are ignored.
            picture: a PNG file to draw them in.
            score_thr: the least score to keep.
            merged: take the cloud as sweeps that are merged already, with each point's time lag
                in seconds as the fifth column.
            reader_options: for `read_points`.

        Returns:
            MapTR's vectors, by falling score. Each is a dict of `pts`, a (points, 2 or 3) list in
            metres, `pts_num`, `cls_name`, its label `type`, and `confidence_level`.
        """
        is_file = isinstance(cloud, (str, os.PathLike))
        points = None if is_file else np.asarray(cloud, dtype=np.float64)
        if points is not None and (points.ndim != 2 or points.shape[1] < 3):
            raise InputError(f"cloud has shape {points.shape}, but it must be (N, 3 or more)")
        sample = Sample("", Sweep(str(cloud) if is_file else "the array"), {})
        frames, path = Frames([sample], Path(), reader_options), Path(picture) if picture else None
        return self._predictor.predict(frames, sample, path, score_thr, points, merged)

    def as_module(self) -> MapInference:
        """The model with its config's intensity scale, as a module for `torch.export.export`."""
        return self._predictor.as_module()

    def predict_dataset(
        self, path: PathLike, score_thr: float = 0.3, **reader_options: Any
    ) -> Iterator[tuple[str, list[dict[str, Any]]]]:
        """Predicts each frame in turn, with its images and earlier sweeps as the config has them.

        Args:
            path: an index, or a folder laid out as for `create-data custom`. It needs no polylines.
            score_thr: the least score to keep.
            reader_options: for `read_points`.

        Returns:
            Each frame's name, and its vectors as from a call on one cloud.
        """
        frames = frames_in(Path(path), **reader_options)
        for sample in frames.samples:
            yield sample.token, self._predictor.predict(frames, sample, None, score_thr)
