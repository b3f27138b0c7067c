"""Polylines or boxes for new frames. This needs the `maps` extra, and mmengine or mmcv 1.x."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence, Union

import numpy as np
import torch

from .errors import InputError
from .extras import naming_extras

with naming_extras():
    from .data.recordings.as_trained import in_model_frame
    from .data.recordings.frames import plain_cloud, single_frame
    from .data.recordings.live import Cloud, LiveFrames, Times
    from .data.sweeps import LISTED_SWEEPS
    from .io.bags import is_bag
    from .maps.inference import MapInference
    from .train.config import load_index_task
    from .train.predictors import open_predictor
    from .workflow.predict import FramePredictor

__all__ = ["LivePredictor", "MapPredictor", "Predictor"]

PathLike = Union[str, os.PathLike]


def load_predictor(
    config: str, checkpoint: str, device: str | torch.device | None, options: Sequence[str]
) -> FramePredictor:
    predictor = open_predictor(load_index_task(config, options), checkpoint)
    predictor.model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
    return predictor


class Predictor:
    """A trained map model or detector, to call on one cloud, or to run over a folder or an index.

    It reads and prepares clouds as training did, and refuses those that plainly do not fit.

    Args:
        config: the config that trained the checkpoint: a file, or a name like `mmvoxel::PATH`.
        checkpoint: a .pth file. It is refused if it was trained with other classes, another
            range, or any other setting that changes what its weights mean.
        device: by default a GPU, if there is one.
        options: overrides of the config, each "KEY=VALUE".

    Example:
        >>> predictor = Predictor("mine.py", "work_dirs/mine/epoch_24.pth")  # doctest: +SKIP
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
        """Predicts one cloud's polylines or boxes.

        Args:
            cloud: a point file, or an (N, 3 or more) array of x, y, z and intensity. It is taken
                as one sweep, and further columns are ignored.
            picture: a PNG file to draw them in.
            score_thr: the least score to keep.
            merged: take the cloud as sweeps that are merged already, with each point's time lag
                in seconds as the fifth column.
            reader_options: for `read_points`. By default they are those of the training data.

        Returns:
            A dict for each, by falling score, with `cls_name`, its label `type`, and
            `confidence_level`. A polyline has `pts`, a (points, 2 or 3) list in metres, and
            `pts_num`. A box has `box`: x, y and z of the centre, length, width, height and yaw.
        """
        if isinstance(cloud, (str, os.PathLike)):
            if Path(cloud).is_dir() or Path(cloud).suffix == ".jsonl" or is_bag(Path(cloud)):
                raise InputError(f"{cloud} is not one point file; pass it to predict_dataset")
            frames = self._predictor.frames_in(Path(cloud), merged, **reader_options)
        elif reader_options:
            raise InputError(f"{', '.join(reader_options)} is for a file, but cloud is an array")
        else:
            trained = self._predictor.expected.preparation
            frames = single_frame(plain_cloud(cloud) if merged else in_model_frame(cloud, trained))
            self._predictor.check(frames)
        path = Path(picture) if picture else None
        return self._predictor.predict(frames, frames.samples[0], path, score_thr, merged)

    def predict_dataset(
        self, path: PathLike, score_thr: float = 0.3, **reader_options: Any
    ) -> Iterator[tuple[str, list[dict[str, Any]]]]:
        """Predicts each frame in turn, with its images and earlier sweeps as the config has them.

        Args:
            path: an index, or a folder or bag as for `create-data custom`. It needs no labels.
            score_thr: the least score to keep.
            reader_options: for `read_points`, and for a bag its flags, as in `lidar_topics`.

        Returns:
            Each frame's name, and its results as from a call on one cloud.
        """
        frames = self._predictor.frames_in(Path(path), **reader_options)
        for sample in frames.samples:
            yield sample.token, self._predictor.predict(frames, sample, None, score_thr)


class MapPredictor(Predictor):
    """A `Predictor` of a map model, with the same `config`, `checkpoint`, `device` and `options`.

    Example:
        >>> module = MapPredictor("mine.py", "epoch_24.pth").as_module()  # doctest: +SKIP
    """

    def as_module(self) -> MapInference:
        """The model with its config's intensity scale, as a module for `torch.export.export`."""
        scale = self._predictor.dataset_settings["intensity_scale"]
        return MapInference(self._predictor.model, scale)


class LivePredictor:
    """A trained map model or detector, to call on each frame of a drive as it arrives.

    It does to raw sweeps what was done to the training data: it takes the same fields, joins the
    lidars, takes the vehicle's motion out, levels the cloud and merges the earlier sweeps. Input
    that plainly does not fit is refused.

    Args:
        config, checkpoint, device, options: as for `Predictor`.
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
        trained, sweeps = self._predictor.expected.preparation, self._predictor.sweeps
        if sweeps > LISTED_SWEEPS:
            raise InputError(
                f"the config merges {sweeps} sweeps, but only {LISTED_SWEEPS} are kept, as in an "
                f"index of create-data; pass options=['dataset.sweeps={LISTED_SWEEPS}']"
            )
        self._frames = LiveFrames(trained, Path(cameras) if cameras else None, sweeps > 0)
        self._has_fitted = False
        if ("camera" in self._sensors) != bool(self._frames.cameras):
            raise InputError(
                f"the model reads {' and '.join(self._sensors)}, but cameras is {cameras!r}; give "
                "the calibration of its cameras if it has any, and otherwise none"
            )

    def __call__(
        self,
        cloud: Cloud | None = None,
        images: Mapping[str, np.ndarray | None] | None = None,
        pose: np.ndarray | None = None,
        time: Times | None = None,
        score_thr: float = 0.3,
    ) -> list[dict[str, Any]]:
        """Predicts the next frame. A call that raises an error keeps nothing of it.

        Args:
            cloud: for a model with lidar, one raw sweep with the driver's fields: a structured
                array, or a dict of columns. For several lidars, a dict of such sweeps, by topic or
                folder. Or a plain (N, 3 or more) array of x, y, z and intensity, which is taken to
                be joined and deskewed already.
            images: by camera name, (H, W, 3) uint8 RGB at the calibration's size, with the lens's
                distortion. A camera that is left out gives a warning.
            pose: 4 x 4, from the lidar to the world, if sweeps are merged or deskewed and you do
                not call `add_pose`.
            time: the sweep's stamp in seconds, or a dict of them by lidar. It must rise from call
                to call.
            score_thr: the least score to keep.

        Returns:
            Polylines or boxes in the lidar's level frame, as from `Predictor`.
        """
        if (cloud is None) == ("lidar" in self._sensors):
            raise InputError(
                f"the model reads {' and '.join(self._sensors)}; give a cloud if that has lidar, "
                "and otherwise none"
            )
        points = np.zeros((0, 4)) if cloud is None else cloud
        frame = self._frames.read(points, {} if images is None else images, pose, time)
        fits = self._predictor.check(frame.frames, self._has_fitted)
        records = self._predictor.predict(frame.frames, frame.frames.samples[0], None, score_thr)
        self._frames.keep(frame)
        self._has_fitted |= fits
        return records

    def add_pose(self, pose: np.ndarray, time: float) -> None:
        """Takes a pose as it arrives. Those during a sweep make deskewing exact.

        Args:
            pose: 4 x 4, from the lidar to the world.
            time: in seconds, on the lidar's clock.
        """
        self._frames.add_pose(pose, time)

    def reset(self) -> None:
        """Forgets the earlier sweeps and poses, for another recording."""
        self._frames.reset()
        self._has_fitted = False
