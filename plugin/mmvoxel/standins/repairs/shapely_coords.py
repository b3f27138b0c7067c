from __future__ import annotations

import warnings
from types import ModuleType
from typing import Any

from ..repair import Repair


@Repair("shapely>=2", on=("shapely.geometry",))
def assign_coordinates(geometry: ModuleType) -> None:
    """Lets a project assign to a line's `coords`, as map converters do to turn a ring round."""

    def assign(line: Any, coordinates: object) -> None:
        geometry.base.shapely.destroy_prepared(line)  # which would go on describing the old line
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # it takes this for a pickle of Shapely 1
            line.__setstate__(type(line)(coordinates).wkb)

    geometry.LineString.coords = geometry.LineString.coords.setter(assign)
