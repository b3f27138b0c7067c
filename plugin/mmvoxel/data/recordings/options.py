"""How to read recordings, by the flags of each command that takes them."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any, Mapping, Sequence

from ...errors import InputError

_FOR_BAGS = ("lidar_topics", "camera_topics", "pose_topic", "world_frame", "body_frame", "rig")
_FOR_ONE_DRIVE = ("origin", "projection", "poses", "seconds", "metres")
FOR_BARE_CLOUDS = ("odometry", "poses", "seconds", "metres")  # which make a recording of them
_RIVALS = (  # no two flags of a group can both be obeyed
    *(("deskew", "no_deskew"), ("seconds", "metres"), ("odometry", "sensor_to_vehicle")),
    *(("odometry", "poses", other) for other in ("pose_topic", "world_frame")),
    ("odometry", "body_frame"),
)


@dataclasses.dataclass
class RecordingOptions:
    lidar_topics: Sequence[str] | None = None
    camera_topics: Sequence[str] | None = None  # an empty list chooses none
    pose_topic: str | None = None
    world_frame: str | None = None
    body_frame: str | None = None
    rig: Path | None = None
    sensor_to_vehicle: Path | None = None
    origin: Sequence[float] | None = None
    projection: str | None = None
    deskew: bool | None = None
    no_deskew: bool | None = None
    odometry: bool | None = None
    poses: Path | None = None
    gnss_topic: str | None = None
    seconds: Sequence[float] | None = None
    metres: Sequence[float] | None = None

    def __post_init__(self) -> None:
        for names in _RIVALS:
            given = [self.flags([name]) for name in names if getattr(self, name)]
            if given[1:]:
                raise InputError(f"{' and '.join(given)} contradict each other; give one")

    @property
    def deskews(self) -> bool | None:
        """None leaves it to the clouds."""
        return False if self.no_deskew else self.deskew

    @classmethod
    def split(cls, given: Mapping[str, Any]) -> tuple[RecordingOptions, dict[str, Any]]:
        """These, and the rest of those that are given, which are for `read_points`."""
        rest = {name: value for name, value in given.items() if value is not None}
        return cls(**{name: rest.pop(name) for name in NAMES if name in rest}), rest

    def flags(self, names: Sequence[str] | None = None) -> str:
        given = (name for name in names or NAMES if getattr(self, name) is not None)
        return ", ".join(f"--{name.replace('_', '-')}" for name in given)

    def as_json(self) -> dict[str, Any]:
        """Those given that shape the frames. A file has only its name, as models are shared."""
        given = {name: x for name, x in vars(self).items() if x is not None}
        return {
            name: Path(x).name if name in ("rig", "sensor_to_vehicle") else x
            for name, x in given.items()
            if name not in _FOR_ONE_DRIVE
        }

    def refuse_bag_flags(self, path: Path) -> None:
        given = self.flags([*_FOR_BAGS, "gnss_topic"])
        if given:
            raise InputError(f"{path} is not a bag, so leave out {given}")


NAMES = [each.name for each in dataclasses.fields(RecordingOptions)]
