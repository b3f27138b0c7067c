"""From longitude and latitude to metres, by pyproj."""

from __future__ import annotations

import math
from typing import Any, Sequence

import numpy as np

from ..errors import InputError

FARTHEST = 200_000  # in metres, from the origin


def are_degrees(lines: Sequence[np.ndarray]) -> bool:
    """No map in metres is this small, or drawn in steps this short."""
    if not lines:
        return False
    xy = np.concatenate([line[:, :2] for line in lines])
    steps = np.concatenate([np.hypot(*np.diff(line[:, :2], axis=0).T) for line in lines])
    return bool(
        np.abs(xy).max() <= 180
        and (np.ptp(xy, axis=0).max() < 1 or np.median(steps[steps > 0]) < 2e-3)
    )


def in_degrees_from(crs: str, lines: Sequence[np.ndarray]) -> bool:
    """Changes lines that are in a named projection to longitudes and latitudes, and says if so."""
    import pyproj

    try:
        source = pyproj.CRS(crs)
    except pyproj.exceptions.CRSError:
        return False
    if source.is_projected:
        convert = pyproj.Transformer.from_crs(source, "EPSG:4326", always_xy=True).transform
        for line in lines:
            line[:, :2] = np.column_stack(convert(*line[:, :2].T.tolist()))
    return source.is_projected


def _utm_code(latitude: float, longitude: float) -> str:
    """With the wider zones of Norway and Svalbard, as Lanelet2 has them."""
    zone = 1 + int(longitude + 180) // 6 % 60
    if 56 <= latitude < 64 and 3 <= longitude < 12:
        zone = 32
    if latitude >= 72 and 0 <= longitude < 42:
        zone = 31 + 2 * int((longitude + 3) // 12)
    return f"EPSG:{(32600 if latitude >= 0 else 32700) + zone}"


class Projection:
    """One for a map and all its poses.

    Args:
        origin: the latitude and longitude that become (0, 0). With neither it nor a `name`, the
            first point that is projected becomes the origin.
        name: "utm" for the zone of the origin, or anything that pyproj knows, as "EPSG:32632".
            Without it, x is east and y is north of the origin.
    """

    def __init__(self, origin: Sequence[float] | None = None, name: str | None = None) -> None:
        if origin is not None and not (abs(origin[0]) <= 90 and abs(origin[1]) <= 180):
            raise InputError(f"--origin is {list(origin)}, but it must be LATITUDE LONGITUDE")
        self._origin, self._name = origin, name
        self.is_given = origin is not None or name is not None
        self.description = ""  # once it has been used
        self.settings: dict[str, Any] | None = None  # likewise: the arguments that repeat it
        self._transformer: Any = None

    def _start(self, first: np.ndarray) -> None:
        import pyproj

        latitude, longitude = first[::-1] if self._origin is None else self._origin
        name = self._name or f"+proj=tmerc +lat_0={latitude} +lon_0={longitude} +datum=WGS84"
        if name.lower() == "utm":
            name = _utm_code(latitude, longitude)
        try:
            target = pyproj.CRS(name)
        except pyproj.exceptions.CRSError:
            target = None
        if target is None or not target.is_projected or target.axis_info[0].unit_name != "metre":
            raise InputError(
                f"--projection is {name!r}, but it must be a projection to metres: utm, an EPSG "
                "code such as EPSG:32632, or a PROJ string"
            )
        self._transformer = pyproj.Transformer.from_crs("EPSG:4326", target, always_xy=True)
        self._check_scale(name, longitude, latitude)
        place, self._offset = f"{latitude:.8g}, {longitude:.8g}", np.zeros(2)
        self.description = target.name if self._name else f"metres east and north of {place}"
        has_origin = self._origin is not None or not self._name
        origin = [float(latitude), float(longitude)] if has_origin else None
        self.settings = {"origin": origin, "name": self._name and name}
        if self._name and self._origin is not None:
            self._offset = np.array(self._transformer.transform(longitude, latitude))
            self.description += f", less the position of {place}"

    def _check_scale(self, name: str, longitude: float, latitude: float) -> None:
        """A sensor's metres are true, and those of a projection such as Web Mercator are not."""
        import pyproj

        geod, project = pyproj.Geod(ellps="WGS84"), self._transformer.transform
        for bearing in (0, 90):
            end = geod.fwd(longitude, latitude, bearing, 100)[:2]
            length = math.dist(project(longitude, latitude), project(*end))
            if abs(length - 100) > 1:
                raise InputError(
                    f"--projection {name} makes 100 m into {length:.0f} m at latitude "
                    f"{latitude:.4g} and longitude {longitude:.4g}; use one that keeps lengths "
                    "there, such as utm"
                )

    def to_metres(self, degrees: np.ndarray) -> np.ndarray:
        """(N, 2) of longitude and latitude."""
        if (np.abs(degrees) > [180, 90]).any():
            wrong = degrees[(np.abs(degrees) > [180, 90]).any(1)][0]
            raise InputError(f"{wrong.tolist()} is not a longitude and a latitude, in that order")
        if self._transformer is None:
            self._start(degrees[0])
        xy = np.column_stack(self._transformer.transform(*degrees.T.tolist())) - self._offset
        is_local = self._origin is not None or self._name is None
        if not np.isfinite(xy).all() or (is_local and np.hypot(*xy.T).min() > FARTHEST):
            raise InputError(
                f"latitude {degrees[0, 1]:.6g} and longitude {degrees[0, 0]:.6g} are too far away "
                f"for {self.description}; --origin is LATITUDE LONGITUDE, in that order"
            )
        return xy

    def placement(self) -> tuple[Any, np.ndarray] | None:
        """The pyproj CRS of the metres, and where their (0, 0) lies in it. None if nothing says."""
        if self._transformer is None and self.is_given:
            if self._origin is None and str(self._name).lower() == "utm":
                raise InputError(
                    "--projection utm needs --origin, or poses in degrees, for its zone"
                )
            self._start(np.full(2, np.nan))  # with only a name, there is no place to check it at
        return self._transformer and (self._transformer.target_crs, self._offset)

    def to_degrees(self, metres: np.ndarray) -> np.ndarray:
        """(N, 2) of longitude and latitude, if there is a `placement`."""
        self.placement()
        x, y = (metres + self._offset).T.tolist()
        return np.column_stack(self._transformer.transform(x, y, direction="INVERSE"))

    def for_autoware(self) -> dict[str, Any]:
        """As map_projector_info.yaml has it. With "Local", Autoware reads local_x and local_y."""
        name, origin = str(self._name).upper(), self._origin
        if not origin or (self._name and name not in ("UTM", _utm_code(*origin))):
            return {"projector_type": "Local"}
        kind = "LocalCartesianUTM" if self._name else "TransverseMercator"
        place = {"latitude": float(origin[0]), "longitude": float(origin[1])}
        return dict(projector_type=kind, vertical_datum="WGS84", map_origin=place, scale_factor=1.0)

    def east_angles(self, degrees: np.ndarray) -> np.ndarray:
        """(N,): from the grid's x to true east, which a GNSS yaw starts from."""
        step = self.to_metres(degrees) - self.to_metres(degrees - np.array([0, 1e-5]))
        return np.arctan2(-step[:, 0], step[:, 1])
