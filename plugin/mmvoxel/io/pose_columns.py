"""What the header of a table of poses says: each column's quantity, and its unit."""

from __future__ import annotations

import math
import re
import unicodedata
from typing import NamedTuple, Sequence

from ..errors import InputError
from .column_names import IN_BRACKETS, SPELLINGS, plain_name
from .times import TIME_UNITS

QUATERNION = ("qx", "qy", "qz", "qw")
ANGLES = ("roll", "pitch", "yaw")
_SPELLINGS = {
    "name": "name file filename frame",
    "timestamp": "timestamp time t stamp headerstamp",
    **{axis: f"{SPELLINGS[axis]} t{axis} p{axis} translation{axis}" for axis in "xyz"},
    **{q: f"{q} orientation{q[1]} rotation{q[1]} quat{q[1]} quaternion{q[1]}" for q in QUATERNION},
    **{angle: angle for angle in ANGLES},
    "latitude": "latitude lat",
    "longitude": "longitude lon lng long",
}
_SPELLINGS["z"] += " alt"
_LENGTHS = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048}
_UNITS = {
    "timestamp": TIME_UNITS,
    **dict.fromkeys("xyz", _LENGTHS),
    **dict.fromkeys(ANGLES, {"rad": 1.0, "deg": math.pi / 180}),  # noqa: RUF024
    **dict.fromkeys(("latitude", "longitude"), {"deg": 1.0, "rad": 180 / math.pi}),  # noqa: RUF024
}
_UNIT_WORDS = {
    "s": "sec secs second seconds",
    "ms": "msec millisecond milliseconds",
    "us": "µs μs usec microsecond microseconds",
    "ns": "nsec nanosecond nanoseconds",
    "m": "metre metres meter meters",
    "cm": "centimetres centimeters",
    "mm": "millimetres millimeters",
    "km": "kilometres kilometers",
    "ft": "feet",
    "deg": "° degree degrees",
    "rad": "radian radians",
}
_SHORT_UNITS = {
    word: unit for unit, words in _UNIT_WORDS.items() for word in [unit, *words.split()]
}
_ROS_PREFIX = re.compile(r"^(field\.)?(pose\.|transform\.)*")  # as rostopic writes a message


class Column(NamedTuple):
    position: int
    scale: float | None  # to metres, seconds or radians; None if the header has no unit


def _split_unit(name: str) -> tuple[str, str]:
    name = _ROS_PREFIX.sub("", unicodedata.normalize("NFKC", name).strip().lower())
    brackets = IN_BRACKETS.search(name)
    if brackets:
        return plain_name(name), brackets[0][1:-1].strip()
    suffix = re.fullmatch(r"(.+)(?:[\s_/]([^\s_/]+)|(°))", name)
    if suffix and (suffix[2] or suffix[3]) in _SHORT_UNITS:
        return plain_name(suffix[1]), suffix[2] or suffix[3]
    return plain_name(name), ""


def pose_columns(names: Sequence[str], units_row: Sequence[str]) -> dict[str, Column]:
    """By quantity, for those that the header has."""
    parsed, found = [_split_unit(name) for name in names], {}
    for position, cell in enumerate(units_row[: len(names)]):
        word = cell.strip("()[] ").lower()
        if word in _SHORT_UNITS and not parsed[position][1]:
            parsed[position] = parsed[position][0], word
    plain = [name for name, _ in parsed]
    for quantity, spellings in _SPELLINGS.items():
        at = next((plain.index(each) for each in spellings.split() if each in plain), None)
        if at is None:
            continue
        unit, units = parsed[at][1], _UNITS.get(quantity)
        if unit and units and _SHORT_UNITS.get(unit) not in units:
            raise InputError(
                f"the column {names[at]!r} has the unit {unit!r}, but it must be one of "
                f"{', '.join(units)}"
            )
        found[quantity] = Column(at, units[_SHORT_UNITS[unit]] if unit and units else None)
    # A tilt that is passed over would leave every polyline in the wrong place.
    for name, (bare, _) in zip(names, parsed):
        for angle in (x for x in ANGLES[:2] if bare.startswith(x) and x not in found):
            if "qw" not in found and not re.search("rate|std|dev|var|err|acc|sigma|vel", bare):
                raise InputError(f"the column {name!r} is unknown; name it {angle!r}, or remove it")
    return found
