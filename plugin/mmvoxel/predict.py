"""Polylines for unlabelled frames. This needs the `maps` extra, and mmengine or mmcv 1.x."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence, Union

import numpy as np
import torch

from .data.recordings.frames import frames_in, single_frame
from .data.recordings.live import LiveFrames
from .data.sweeps import LISTED_SWEEPS
from .errors import InputError
from .maps.inference import MapInference
from .maps.predict import FramePredictor
from .train.checkpoints import read_checkpoint
from .train.config import load_map_task
from .train.weights import load_all_weights

__all__ = ["LivePredictor", "MapPredictor"]

PathLike = Union[str, os.PathLike]


def load_predictor(
    config: str, checkpoint: str, device: str | torch.device | None, options: Sequence[str]
) -> FramePredictor:
    task = load_map_task(config, options)
    model = task.build_model()
    load_all_weights(model, read_checkpoint(checkpoint), task)
    model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
    return FramePredictor(model, task.dataset_settings("test"))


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
        frames, path = single_frame(cloud, **reader_options), Path(picture) if picture else None
        return self._predictor.predict(frames, frames.samples[0], path, score_thr, merged)

    def as_module(self) -> MapInference:
        """The model with its config's intensity scale, as a module for `torch.export.export`."""
        return self._predictor.as_module()

    def predict_dataset(
        self, path: PathLike, score_thr: float = 0.3, **reader_options: Any
    ) -> Iterator[tuple[str, list[dict[str, Any]]]]:
        """Predicts each frame in turn, with its images and earlier sweeps as the config has them.

        Args:
            path: an index, or a folder or bag as for `create-data custom`. It needs no polylines.
            score_thr: the least score to keep.
            reader_options: for `read_points`, and for a bag its flags, as in `lidar_topics`.

        Returns:
            Each frame's name, and its vectors as from a call on one cloud.
        """
        frames = frames_in(Path(path), "camera" in self._predictor.model.sensors, **reader_options)
        for sample in frames.samples:
            yield sample.token, self._predictor.predict(frames, sample, None, score_thr)


class LivePredictor:
    """A trained map model, to call on each frame of a drive as it arrives.

    It keeps the earlier sweeps, and merges them and prepares the images just as training did.

    Args:
        config, checkpoint, device, options: as for `MapPredictor`.
        cameras: for a model with cameras, their calibration: the recording's cameras.json, or an
            index, whose first sample's is taken.

    Example:
        >>> live = LivePredictor("mine.py", "epoch_24.pth", "drive/cameras.json")  # doctest: +SKIP
        >>> vectors = live(points, {"front": rgb}, lidar_to_world, 1712.35)  # doctest: +SKIP
    """

    def __init__(
        self,
        config: PathLike,
        checkpoint: PathLike,
        cameras: PathLike | None = None,
        device: str | torch.device | None = None,
        options: Sequence[str] = (),
    ) -> None:
        self._predictor = load_predictor(str(config), str(checkpoint), device, options)
        self._sensors = self._predictor.model.sensors
        merges = "lidar" in self._sensors and self._predictor.dataset_settings["sweeps"] > 0
        if merges and self._predictor.dataset_settings["sweeps"] > LISTED_SWEEPS:
            warnings.warn(
                f"The config has over {LISTED_SWEEPS} sweeps, but no more are kept.", stacklevel=2
            )
        self._frames = LiveFrames(Path(cameras) if cameras else None, merges)
        if ("camera" in self._sensors) != bool(self._frames.cameras):
            raise InputError(
                f"the model reads {' and '.join(self._sensors)}, but cameras is {cameras!r}; give "
                "the calibration of its cameras if it has any, and otherwise none"
            )

    def __call__(
        self,
        cloud: np.ndarray | None = None,
        images: Mapping[str, np.ndarray | None] | None = None,
        pose: np.ndarray | None = None,
        time: float | None = None,
        score_thr: float = 0.3,
    ) -> list[dict[str, Any]]:
        """Predicts the next frame. A call that raises an error keeps nothing of it.

        Args:
            cloud: one sweep, (N, 3 or more) of x, y, z and intensity, for a model with lidar. If
                training's sweeps had the vehicle's motion taken out, this one must too.
            images: by camera name, (H, W, 3) uint8 RGB at the calibration's size, with the lens's
                distortion. A camera that is left out gives a warning.
            pose: 4 x 4, from the lidar to the world, if the config merges sweeps.
            time: in seconds, likewise. It must rise from call to call.
            score_thr: the least score to keep.

        Returns:
            MapTR's vectors in the lidar's frame, as from `MapPredictor`.
        """
        if (cloud is None) == ("lidar" in self._sensors):
            raise InputError(
                f"the model reads {' and '.join(self._sensors)}; give a cloud if that has lidar, "
                "and otherwise none"
            )
        points = np.zeros((0, 4)) if cloud is None else cloud
        frames = self._frames.read(points, {} if images is None else images, pose, time)
        (sample,) = frames.samples
        vectors = self._predictor.predict(frames, sample, None, score_thr)
        self._frames.keep(sample)
        return vectors

    def reset(self) -> None:
        """Forgets the earlier sweeps, for another recording."""
        self._frames.earlier = []
