"""Divides the frames of recordings between train and val, and says how near the two lie."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import numpy as np
from scipy.spatial import cKDTree

from ....errors import InputError, blaming
from ....io.files import read_text

TRAIN, VAL, UNUSED = range(3)
VAL_SHARE = 0.2


def listed_parts(root: Path, frames: Sequence[str]) -> list[int]:
    """By the ImageSets/ that OpenPCDet and KITTI keep in or beside a folder. Empty without one."""
    folder = root / "ImageSets" if (root / "ImageSets").is_dir() else root.parent / "ImageSets"
    if not folder.is_dir():
        return []
    with blaming(folder, ", or choose the split with --split-by"):
        paths = folder / "train.txt", folder / "val.txt"
        if missing := [each.name for each in paths if not each.is_file()]:
            raise InputError(f"it has no {missing[0]}; add it")
        train, val = ({line.strip() for line in read_text(x).splitlines()} - {""} for x in paths)
        if train & val:
            raise InputError(f"both lists in it have {min(train & val)!r}; keep one")
        if strays := (train | val) - set(frames):
            raise InputError(f"{min(strays)!r} is no labelled frame; list names without a suffix")
    print(f"{folder} gives the split")
    return [TRAIN if name in train else VAL if name in val else UNUSED for name in frames]


class Splitter:
    """Each method gives every frame's part: TRAIN, VAL or UNUSED.

    Args:
        recordings: (N,): the name of each frame's recording, with the frames in order.
        worlds: (N,): frames have the same number if their poses can be compared, or -1 if none.
        places: (N, 2): each frame's x and y in its world.
        near: in metres. Frames further apart than this see other ground.
    """

    def __init__(
        self, recordings: np.ndarray, worlds: np.ndarray, places: np.ndarray, near: float
    ) -> None:
        self._recordings, self._worlds, self._places, self._near = recordings, worlds, places, near
        self._names = list(dict.fromkeys(recordings.tolist()))

    def split(
        self, by: str | None, share: float | None, hold_out: Sequence[str] | None
    ) -> np.ndarray:
        """By the flags --split-by, --val-share and --hold-out."""
        if hold_out:
            if by not in (None, "recording") or share is not None:
                raise InputError(
                    "--hold-out names the split itself; leave out --split-by and --val-share"
                )
            return self.by_names([Path(name).as_posix() for name in hold_out])
        by = by or ("recording" if len(self._names) > 1 else "time")
        return getattr(self, f"by_{by}")(VAL_SHARE if share is None else share)

    @staticmethod
    def _last(count: int, share: float) -> np.ndarray:
        wanted = round(share * count)
        if 0 < share < 1:
            wanted = min(max(wanted, 1), count - 1)
        return np.where(np.arange(count) >= count - wanted, VAL, TRAIN)

    def by_time(self, share: float) -> np.ndarray:
        """The end of each recording, as neighbouring frames look alike."""
        counts = [int((self._recordings == name).sum()) for name in self._names]
        return np.concatenate([self._last(count, share) for count in counts])

    def by_names(self, names: Sequence[str]) -> np.ndarray:
        for name in names:
            if name not in self._names:
                raise InputError(f"--hold-out has {name!r}, but the recordings are {self._names}")
        return np.where(np.isin(self._recordings, names), VAL, TRAIN)

    def by_recording(self, share: float) -> np.ndarray:
        """As many of the last recordings as come closest to the share."""
        if len(self._names) < 2:
            raise InputError("--split-by recording needs two recordings or more; use place or time")
        splits = [self.by_names(self._names[at:]) for at in range(len(self._names) + 1)]
        splits = splits[1:-1] if 0 < share < 1 else splits
        return min(splits, key=lambda parts: abs((parts == VAL).mean() - share))

    def by_place(self, share: float) -> np.ndarray:
        """The far end of the area. Frames between it and the rest are left out."""
        if (self._worlds < 0).any():
            name = str(self._recordings[self._worlds < 0][0])
            raise InputError(f"--split-by place needs poses, but {name!r} has none")
        parts = np.full(len(self._worlds), TRAIN)
        for world in np.unique(self._worlds):
            own = np.flatnonzero(self._worlds == world)
            centred = self._places[own] - self._places[own].mean(0)
            along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
            along = along if along[-1] >= along[0] else -along
            parts[own[along.argsort(kind="stable")]] = self._last(len(own), share)
        parts[self._lies_near(parts, TRAIN, VAL)] = UNUSED
        if share < 1 and not (parts == TRAIN).any():
            raise InputError(
                f"every frame lies within {self._near:g} m of the place that is held out, so none "
                "is left to train on; lower --val-share or --range, or split by time"
            )
        return parts

    def _lies_near(self, parts: np.ndarray, part: int, other: int) -> np.ndarray:
        is_near = np.zeros(len(parts), bool)
        for world in np.unique(self._worlds[self._worlds >= 0]):
            own, others = ((self._worlds == world) & (parts == each) for each in (part, other))
            if own.any() and others.any():
                distances, _ = cKDTree(self._places[others]).query(self._places[own])
                is_near[own] = distances < self._near
        return is_near

    def describe(self, parts: np.ndarray) -> str:
        in_val = parts == VAL
        if not (in_val.any() and (parts == TRAIN).any()):
            return ""
        if (self._worlds[in_val] < 0).all():
            return "Without poses, it is not known how much of val lies near train."
        share = self._lies_near(parts, VAL, TRAIN).sum() / in_val.sum()
        said = f"{share:.0%} of val lies within {self._near:g} m of a frame of train."
        if share > 0.2:
            said += " Its score will flatter the model; --split-by place keeps them apart."
        if len(np.unique(self._worlds)) > 1:
            said += " That counts only recordings that share a map, or have poses in degrees."
        if (parts == UNUSED).any():
            said += f" {(parts == UNUSED).sum():,} frames between the two are left out."
        return said
