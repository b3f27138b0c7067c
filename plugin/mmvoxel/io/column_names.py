"""The names that tools give to a table's columns."""

from __future__ import annotations

import re
from typing import Sequence

# In order of preference, as `plain_name` leaves them.
SPELLINGS = {
    "x": "x posx positionx pointx xm easting east points0 pointsmxyz0",
    "y": "y posy positiony pointy ym northing north points1 pointsmxyz1",
    "z": "z posz positionz pointz zm height elevation altitude points2 pointsmxyz2",
    "intensity": "intensity intensity0 i intensities intens scalarintensity reflectivity "
    "reflectance scalarreflectance remission signal amplitude",
}
IN_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")


def plain_name(name: str) -> str:
    """Lower case, without punctuation or a unit in brackets."""
    return re.sub(r"[\W_]", "", IN_BRACKETS.sub("", name.lower()))


def find_column(wanted: str, names: Sequence[str | None]) -> int | None:
    if wanted in names:
        return names.index(wanted)
    plain, key = [name and plain_name(name) for name in names], plain_name(wanted)
    spellings = SPELLINGS.get(key, key).split()
    return next((plain.index(each) for each in spellings if each in plain), None)


def names_axes(words: Sequence[str]) -> bool:
    """Whether the words are a header, as those with `pos_x` and `pos_y` are, and no title."""
    plain = set(map(plain_name, words))
    return (
        any(re.match(r"(x|easting|lat|latitude)\b", word, re.IGNORECASE) for word in words)
        or all(find_column(axis, words) is not None for axis in "xy")
        or any("x" in word and {word.replace("x", a) for a in "yz"} <= plain for word in plain)
    )
