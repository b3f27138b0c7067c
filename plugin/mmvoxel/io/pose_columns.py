"""What the header of a table of poses says: each column's quantity, and its unit."""

from __future__ import annotations

import itertools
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
    "timestamp": "headerstamp timestamp stamp time t",  # rostopic's `%time` is when a pose arrived
    **{axis: f"{SPELLINGS[axis]} t{axis} p{axis} translation{axis}" for axis in "xyz"},
    **{q: f"{q} orientation{q[1]} rotation{q[1]} quat{q[1]} quaternion{q[1]}" for q in QUATERNION},
    **{angle: angle for angle in ANGLES},
    "latitude": "latitude lat",
    "longitude": "longitude lon lng long",
}
_SPELLINGS["z"] += " alt"
_LENGTHS = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048, "in": 0.0254}
_UNITS = {
    "timestamp": TIME_UNITS,
    **dict.fromkeys("xyz", _LENGTHS),
    **dict.fromkeys(ANGLES, {"rad": 1.0, "mrad": 1e-3, "deg": math.pi / 180}),  # noqa: RUF024
    **dict.fromkeys(("latitude", "longitude"), {"deg": 1.0, "rad": 180 / math.pi}),  # noqa: RUF024
}
_UNIT_WORDS = {
    "s": "sec secs second seconds",
    "ms": "msec millisecond milliseconds",
    "us": "µs μs usec microsecond microseconds",
    "ns": "nsec nsecs nanosec nanosecond nanoseconds",
    "m": "metre metres meter meters",
    "cm": "centimetre centimetres centimeter centimeters",
    "mm": "millimetre millimetres millimeter millimeters",
    "km": "kilometres kilometers",
    "ft": "feet",
    "in": "inch inches",
    "mrad": "milliradian milliradians",
    "deg": "° degree degrees",
    "rad": "radian radians",
}
_SHORT_UNITS = {
    word: unit for unit, words in _UNIT_WORDS.items() for word in [unit, *words.split()]
}
_ROS_PREFIX = re.compile(r"^(field\.)?(pose\.|transform\.)*")  # as rostopic writes a message
_WITH_FRAMES = re.compile(r"^([pq])_[a-z_]+_([wxyz])\b")  # as EuRoC's p_RS_R_x
_NO_UNIT = re.compile(
    r"\W*|1|n/?a|none|unitless|str(ing)?|text|(float|double|u?int)\d*|utc|gps|unix|epoch|.*hh:mm.*"
)
_IN_A_UNIT = re.compile("met(re|er)|f(ee|oo)t|inch|yard|mile|degree|radian|second")
# To pass over one of these would leave every polyline in the wrong place.
_LOOKS_LIKE = {
    "z": r"(\b|_)(alt|z(\b|_)|up(\b|_))|altitude|height|elev",
    "roll": r"(\b|_)roll|roll$",
    "pitch": "pitch",
}
_DERIVED = re.compile(
    r"rate|std|dev|var|cov|err|acc|sigma|vel|speed|twist|gyro|image|img|(\b|_)[abvw]_"
)


class Column(NamedTuple):
    position: int
    scale: float | None  # to metres, seconds or radians; None if the header has no unit


def _split_unit(name: str) -> tuple[str, str]:
    name = _ROS_PREFIX.sub("", unicodedata.normalize("NFKC", name).strip().lower())
    name = re.sub(r"^.*(?=header.stamp)", "", name)  # after a topic's name
    name = _WITH_FRAMES.sub(r"\1\2", name)
    brackets = IN_BRACKETS.search(name)
    if brackets:
        return plain_name(name), brackets[0][1:-1].strip()
    suffix = re.fullmatch(r"(.+)(?:[\s_/.]([^\s_/.]+)|(°))", name)
    if suffix and (suffix[2] or suffix[3]) in _SHORT_UNITS:
        return plain_name(suffix[1]), suffix[2] or suffix[3]
    return plain_name(name), ""


def _with_units(names: Sequence[str], units_row: Sequence[str]) -> list[tuple[str, str]]:
    """Each column's plain name and its unit, which is empty or `_SHORT_UNITS`' if it is known."""
    parsed = [(name, _SHORT_UNITS.get(unit, unit)) for name, unit in map(_split_unit, names)]
    words = [unicodedata.normalize("NFKC", x).strip("()[] ").lower() for x in units_row]
    has_units = any(x in _SHORT_UNITS or _IN_A_UNIT.search(x) for x in words)
    is_prose = not has_units and max(map(len, words), default=0) > 8
    for at, word in enumerate(() if is_prose else words[: len(names)]):
        (name, own), unit = parsed[at], _SHORT_UNITS.get(word, word)
        if not _NO_UNIT.fullmatch(word) or word == "°":
            parsed[at] = name, unit if own in ("", unit) else f"{own} or {unit}"
    return parsed


def _scale_of(name: str, unit: str, units: dict[str, float]) -> float:
    if unit not in units:
        raise InputError(
            f"the column {name!r} has the unit {unit!r}, but it must be one of {', '.join(units)}"
        )
    return units[unit]


def scales_to_metres(names: Sequence[str], units_row: Sequence[str]) -> list[float]:
    """For each column of a table of points. It is 1 where the header gives no unit of length."""
    return [
        _scale_of(name, unit, _LENGTHS)
        if plain in ("x", "y", "z") and (" or " in unit or _IN_A_UNIT.search(unit))
        else _LENGTHS.get(unit, 1.0)
        for name, (plain, unit) in zip(names, _with_units(names, units_row))
    ]


def pose_columns(names: Sequence[str], units_row: Sequence[str]) -> dict[str, Column]:
    """By quantity, for those that the header has. ROS splits a time, so it has "nanoseconds"."""
    parsed, found = _with_units(names, units_row), {}
    plain = [name for name, _ in parsed]
    for quantity, spellings in _SPELLINGS.items():
        at = next((plain.index(each) for each in spellings.split() if each in plain), None)
        if at is None:
            continue
        unit, units = parsed[at][1], _UNITS.get(quantity)
        found[quantity] = Column(at, _scale_of(names[at], unit, units) if unit and units else None)
        is_split = parsed[at : at + 2] == [(plain[at], "s"), (plain[at], "ns")]
        if quantity == "timestamp" and is_split and re.search("n(ano)?sec", names[at + 1]):
            found["nanoseconds"] = Column(at + 1, 1e-9)
    missing = [x for x in _LOOKS_LIKE if x not in found and (x == "z" or "qw" not in found)]
    for quantity, name in itertools.product(
        missing if found.keys() & {"x", "latitude"} else (), names
    ):
        bare = IN_BRACKETS.sub("", name.lower())
        if re.search(_LOOKS_LIKE[quantity], bare) and not _DERIVED.search(bare):
            raise InputError(f"the column {name!r} is unknown; name it {quantity!r}, or remove it")
    return found
