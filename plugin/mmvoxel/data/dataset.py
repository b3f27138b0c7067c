"""The frames of any index, and those frames with their polylines."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np
import torch
from torch.utils.data import Dataset

from ..checks import as_cap
from ..errors import InputError
from ..extras import naming_extras
from ..ops import EmptySampleWarning
from ..ops.notices import describe_empty_cloud
from ..progress import warn
from ..settings import settings_for
from .augment import Augmentation, move_polylines
from .index import Index, Sample
from .old_indexes import check_not_cut
from .polylines import (
    DIRECTED_CLASSES,
    MAPTR_CLASSES,
    RANGE_SLACK,
    Polylines,
    clip_all,
    clockwise,
    label_lines,
)
from .preparation import Preparation
from .sweeps import (
    SweepReader,
    chosen_rows,
    move_points,
    warn_without_sweeps,
    with_intensity,
    within,
)
from .views import ViewReader

ORIENTED_SOURCES = ("av2", "maptr", "nuscenes", "simulated")  # each has its own rule for rings
AUTO = "auto"
# What "auto" makes of the bright points: about the spread of x and y, which a short training needs.
BRIGHT = 30.0
FORMER_SCALE, FORMER_BRIGHT = 0.25, (2.0, 64.0)  # of the configs for own data, and where it serves


def preparation_of(index: Index) -> Preparation:
    """With what its files show, where its header does not say."""
    stated = index.preparation or Preparation(index.reader)
    if stated.intensity is not None:
        return stated
    return with_intensity(stated, index, SweepReader(index.root, index.reader))


def automatic_scale(index: Index, wanted: float | None = None) -> float:
    """Unless a brightness is `wanted`, an index from before the record keeps a suitable scale."""
    *_, bright = preparation_of(index).intensity or [0]
    low, high = FORMER_BRIGHT
    is_former = index.preparation is None and not wanted
    if not bright or (is_former and low <= bright * FORMER_SCALE <= high):
        return FORMER_SCALE
    return float(f"{(wanted or BRIGHT) / bright:.3g}")


def view_reader_for(images: Mapping[str, Any] | None) -> ViewReader | None:
    if images and "size" not in images:
        raise InputError(f"images is {dict(images)}, but it needs a size, as (height, width)")
    return ViewReader(**settings_for(ViewReader, images)) if images else None


def generator_for(item: int) -> np.random.Generator:
    # torch seeds its generator in each worker; numpy's would repeat across them.
    return np.random.default_rng([int(torch.randint(2**62, ())), item])


class FrameDataset(Dataset):
    """`MapDataset` describes the arguments."""

    def __init__(
        self,
        data_root: str,
        ann_file: str,
        point_cloud_range: Sequence[float],
        classes: Sequence[str] = MAPTR_CLASSES,
        sweeps: int = 0,
        remove_close: float = 0.0,
        intensity_scale: float | str = 1.0,
        augment: Mapping[str, Any] | None = None,
        load_interval: int = 1,
        repeat: int = 1,
        images: Mapping[str, Any] | None = None,
        jitter: bool = False,
        use_lidar: bool = True,
        pad_empty_sweeps: bool = False,
    ) -> None:
        self.index = Index(Path(data_root, ann_file))
        self.point_cloud_range = [float(edge) for edge in point_cloud_range]
        self.classes = list(classes)
        sweeps = as_cap("sweeps", sweeps, optional=False) if sweeps else 0
        if intensity_scale == AUTO:
            intensity_scale = automatic_scale(self.index)
        if isinstance(intensity_scale, str):
            raise InputError(f"intensity_scale is {intensity_scale!r}; use a number, or {AUTO!r}")
        self.reader = SweepReader(
            self.index.root,
            self.index.reader,
            sweeps,
            remove_close,
            intensity_scale,
            pad_empty_sweeps,
            use_lidar,
        )
        self.view_reader, self.jitter = view_reader_for(images), jitter
        if jitter and not images:
            raise InputError("jitter is set, but the dataset reads no images; set images too")
        self.augmentation = Augmentation(**settings_for(Augmentation, augment)) if augment else None
        interval = as_cap("load_interval", load_interval, optional=False)
        self.positions: Sequence[int] = range(0, len(self.index), interval)
        self.repeat = as_cap("repeat", repeat, optional=False)
        self._check_against_index()
        warn_without_sweeps(self.index, sweeps if use_lidar else 0, self.index.path)

    def _check_against_index(self) -> None:
        path = self.index.path
        if not len(self.index):
            raise InputError(f"{path} has no samples; make it again with `mmvoxel create-data`")
        check_not_cut(self.index)

    def __len__(self) -> int:
        return len(self.positions) * self.repeat

    def sample(self, item: int) -> Sample:
        """What the index holds for an `item`: its files, its poses and its whole labels."""
        return self.index[self.positions[range(len(self))[item] % len(self.positions)]]

    def points_of(self, sample: Sample) -> np.ndarray:
        """The (N, 5) points of a `sample` and of its earlier sweeps, not augmented."""
        return self.reader.merge_by_columns(sample, self.reader.read(sample.frame))

    def _checked_points(self, sample: Sample) -> np.ndarray:
        points, box = self.points_of(sample), self.point_cloud_range
        has_lidar = self.reader.use_lidar and sample.frame.points
        if has_lidar and not within(points, box[:3], box[3:]).any():
            description = describe_empty_cloud(torch.from_numpy(points), box)
            warn(
                f"{self.reader.name_of(sample)} has no point in range: {description}.",
                EmptySampleWarning,
            )
        return points


class MapDataset(FrameDataset):
    """Frames of lidar, cameras or both, with their map polylines.

    An item is a dict of its `position`, its `token`, its `polylines`, and `points`, an (N, 5)
    tensor of x, y, z, intensity and time lag in seconds. With `images`, it also has `views`: the
    images and their calibration.

    Args:
        data_root: the folder of the index.
        ann_file: the index's name there.
        point_cloud_range: polylines are cut to its x and y.
        classes: the classes to use, in label order.
        sweeps: how many earlier sweeps to merge in; always the newest.
        remove_close: drop an earlier sweep's points this near its sensor in x and y, in metres.
        intensity_scale: a factor on the intensity; or "auto", to find one from the index's.
        augment: `flip_x` and `flip_y` as chances, `rotate` and `scale` as (least, most).
        load_interval: keep every so-many-th sample.
        repeat: go through the samples this many times an epoch.
        images: reads the cameras too. `size` is the (height, width) that each image is scaled to
            fit and padded to; `scale` fixes the factor; `canvas` is a size to pad to before that.
        jitter: change the images' colours at random.
        use_lidar: False reads no point file, and gives empty clouds.
        pad_empty_sweeps: a frame with no earlier sweeps stands in for them, as in MapTR.

    Example:
        >>> box = [-24, -12, -1, 24, 12, 3]
        >>> dataset = MapDataset("data/simulated", "val.jsonl", box)  # doctest: +SKIP
        >>> dataset[0]["points"].shape[1], dataset[0]["token"]  # doctest: +SKIP
        (5, 'val_000000')
    """

    def _check_against_index(self) -> None:
        super()._check_against_index()
        path, box, covered = self.index.path, self.point_cloud_range, self.index.map_range
        unknown = [name for name in self.classes if name not in self.index.classes]
        if unknown:
            raise InputError(
                f"{path} has no class {unknown[0]!r}; set map_classes to some of "
                f"{self.index.classes}"
            )
        if not covered:
            return
        if np.subtract(covered[:2] + box[3:5], box[:2] + covered[2:]).max() > RANGE_SLACK:
            raise InputError(
                f"point_cloud_range {box} reaches past the polylines of {path}, which cover x "
                f"{covered[0]:g} to {covered[2]:g} and y {covered[1]:g} to {covered[3]:g}; shrink "
                "it, or run `mmvoxel create-data` again with --range"
            )

    def _polylines_of(self, sample: Sample) -> Polylines:
        """A ring's direction is part of its target, and people draw rings either way round."""
        by_class = sample.polylines
        if self.index.source not in ORIENTED_SOURCES:
            by_class = {
                name: lines if name in DIRECTED_CLASSES else list(map(clockwise, lines))
                for name, lines in by_class.items()
            }
        return label_lines(by_class, self.classes)

    @naming_extras()
    def __getitem__(self, item: int) -> dict[str, Any]:
        sample, box = self.sample(item), self.point_cloud_range
        points, polylines = self._checked_points(sample), self._polylines_of(sample)
        views = self.view_reader and self.view_reader.read(
            sample, self.index.root, generator_for(item) if self.jitter else None
        )
        if self.augmentation:
            matrix = self.augmentation.draw(generator_for(item), box)
            points, polylines = self._move(matrix, points, polylines)
            views = views and views.moved(matrix)
        return {
            "position": item % len(self.positions),
            "token": sample.token,
            "points": torch.from_numpy(np.ascontiguousarray(points)),
            "polylines": clip_all(polylines, box, self.classes),
            **({"views": views} if views else {}),
        }

    def _move(
        self, matrix: np.ndarray, points: np.ndarray, polylines: Polylines
    ) -> tuple[np.ndarray, Polylines]:
        covered = self.index.map_range
        if covered:  # or a turn would bring in road that has no polylines
            points = chosen_rows(points, within(points, covered[:2], covered[2:]))
        move_points(points, matrix)
        directed = [label for label, name in enumerate(self.classes) if name in DIRECTED_CLASSES]
        return points, move_polylines(polylines, matrix, directed)


def collate(samples: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Clouds differ in size, so a batch stays a list."""
    return list(samples)
