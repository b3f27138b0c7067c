"""The record of how raw sweeps became a model's clouds.

It goes from a recording into its index, and from there into checkpoints and exports.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

import numpy as np

from ..errors import InputError
from ..io.geometry import as_mounting
from ..settings import check_names

READER_OPTIONS = ("load_dim", "dtype", "columns")
INTENSITY_SHARES = (0.5, 0.9, 0.99)  # of the points. The rest are reflectors, many times as bright.


@dataclass(frozen=True)
class JoinedLidar:
    name: str  # its topic or its folder; empty for a folder's only lidar
    mounting: np.ndarray  # into the model's frame
    timing: Mapping[str, Any] | None = None  # the fields of its points' `Timing`, if that was used

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "mounting": _rows(self.mounting)}


@dataclass(frozen=True)
class Preparation:
    """The defaults say that nothing is known, as of what earlier releases stored."""

    reader: Mapping[str, Any] = field(default_factory=dict)  # `read_points`' options for raw files
    flags: Mapping[str, Any] = field(default_factory=dict)  # the `RecordingOptions` that were given
    lidars: Sequence[JoinedLidar] = ()  # the first gives the frames
    levelling: np.ndarray | None = None  # from the joined frame to the model's, if levelled
    deskewed: bool | None = None  # whether the clouds are free of motion, whoever took it out
    intensity: Sequence[float] | None = None  # at INTENSITY_SHARES, as read; zeros for none

    def as_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "reader": dict(self.reader),
            "flags": dict(self.flags),
            "lidars": [each.as_json() for each in self.lidars],
            "levelling": None if self.levelling is None else _rows(self.levelling),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Preparation:
        try:
            check_names("it", stored, (each.name for each in dataclasses.fields(cls)))
            plain = cls(**stored)
            check_names("'reader'", plain.reader, READER_OPTIONS)
            lidars = [
                JoinedLidar(**{**each, "mounting": as_mounting(each["mounting"], "mounting")})
                for each in stored.get("lidars", ())
            ]
            levelling = stored.get("levelling") and as_mounting(plain.levelling, "levelling")
            intensity = (
                plain.intensity
                and np.array(plain.intensity, float).reshape(len(INTENSITY_SHARES)).tolist()
            )
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"its 'preparation' cannot be read: {error}") from None
        return dataclasses.replace(plain, lidars=lidars, levelling=levelling, intensity=intensity)


def _rows(matrix: np.ndarray) -> list[list[float]]:
    return np.asarray(matrix)[:3].tolist()
