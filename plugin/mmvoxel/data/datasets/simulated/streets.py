"""Random streets around a vehicle at the origin that faces +x."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Sequence

import numpy as np
from shapely.geometry import LineString, Polygon
from shapely.geometry.base import BaseGeometry
from shapely.ops import unary_union

from ...shapes import EDGE_MARGIN, Patch, outline, parts, range_box, ring_pieces

ROAD_REACH = 45.0
CROSSING_DEPTH = 3.5


def _steps(start: float, end: float) -> np.ndarray:
    return np.linspace(start, end, 2 + int(abs(end - start) / 2))


@dataclass
class Road:
    """An arc, with positions given along it and to its left."""

    origin: np.ndarray
    heading: float
    curvature: float
    lanes: int
    lane_width: float

    @property
    def half_width(self) -> float:
        return self.lanes * self.lane_width / 2

    def heading_at(self, along: float | np.ndarray) -> Any:
        return self.heading + self.curvature * along

    def at(self, along: float | np.ndarray, left: float | np.ndarray) -> np.ndarray:
        turn = self.curvature * np.asarray(along)
        chord = along * np.sinc(turn / (2 * np.pi)) * np.exp(1j * (self.heading + turn / 2))
        point = chord + left * 1j * np.exp(1j * self.heading_at(along))
        return np.stack([point.real, point.imag], axis=-1) + self.origin

    def line(self, start: float, end: float, left: float) -> np.ndarray:
        return self.at(_steps(start, end), left)

    def strip(self, start: float, end: float, right: float, left: float) -> np.ndarray:
        there, back = _steps(start, end), _steps(end, start)
        return self.at(np.append(there, back), np.repeat([right, left], len(there)))


@dataclass
class Street:
    asphalt: BaseGeometry
    dividers: list[LineString] = field(default_factory=list)
    crossings: list[Polygon] = field(default_factory=list)
    paint: list[np.ndarray] = field(default_factory=list)  # polygons
    cars: list[tuple[np.ndarray, float]] = field(default_factory=list)  # centre and heading

    def polylines(self, map_range: Sequence[float]) -> dict[str, list[np.ndarray]]:
        patch, inner = Patch(np.eye(4), map_range), range_box(map_range, -EDGE_MARGIN)
        return {
            "divider": patch.lines(line.simplify(0.05) for line in self.dividers),
            "ped_crossing": [
                piece
                for polygon in patch.polygons(self.crossings)
                for piece in ring_pieces(polygon.exterior, False, range_box(map_range, EDGE_MARGIN))
            ],
            "boundary": outline(patch.polygons(parts(self.asphalt, "Polygon")), inner),
        }

    def add_dividers(self, rng: np.random.Generator, road: Road, start: float, end: float) -> None:
        for lane in range(1, road.lanes):
            left = lane * road.lane_width - road.half_width
            self.dividers.append(LineString(road.line(start, end, left)))
            is_dashed = rng.random() < 0.5
            dashes = np.arange(start, end, 5.0) if is_dashed else [start]
            for dash in dashes:
                dash_end = min(end, dash + 3) if is_dashed else end
                self.paint.append(road.strip(dash, dash_end, left - 0.1, left + 0.1))

    def add_crossing(self, road: Road, start: float) -> None:
        end, edge = start + CROSSING_DEPTH, road.half_width
        corners = road.at(np.array([start, end, end, start]), np.array([-edge, -edge, edge, edge]))
        self.crossings.append(Polygon(corners))
        for right in np.arange(-edge + 0.2, edge - 0.5, 1.0):
            self.paint.append(road.strip(start, end, right, right + 0.5))

    def add_cars(self, rng: np.random.Generator, road: Road, start: float, end: float) -> None:
        for along in np.arange(start + 4, end - 4, 6.5):
            for side in (-1, 1):
                centre = road.at(along + rng.uniform(-0.7, 0.7), side * (road.half_width - 1.1))
                if rng.random() < 0.12 and np.hypot(*centre) > 5:
                    self.cars.append((centre, road.heading_at(along) + rng.normal(0, 0.03)))

    def furnish(
        self, rng: np.random.Generator, road: Road, near: float, far: float, crossing_chance: float
    ) -> None:
        """Paint and cars for a stretch of road, with perhaps a crossing at its near end."""
        direction = np.sign(far - near)
        if rng.random() < crossing_chance:
            self.add_crossing(road, min(near, near + direction * CROSSING_DEPTH))
            near += direction * (CROSSING_DEPTH + 1)
        self.add_dividers(rng, road, *sorted((near, far)))
        self.add_cars(rng, road, *sorted((near, far)))


def _surface(road: Road, start: float, end: float) -> Polygon:
    return Polygon(road.strip(start, end, -road.half_width, road.half_width))


def random_street(rng: np.random.Generator) -> Street:
    """A straight or curved road, alone, with a crossing, or with a three- or four-way junction."""
    lanes, lane_width = int(rng.integers(2, 5)), rng.uniform(3.0, 3.8)
    own_lane = (rng.integers(lanes) + 0.5 - lanes / 2) * lane_width + rng.normal(0, 0.3)
    curvature = rng.uniform(-1 / 60, 1 / 60) if rng.random() < 0.6 else 0.0
    main = Road(np.array([0, -own_lane]), rng.normal(0, 0.05), curvature, lanes, lane_width)
    street = Street(_surface(main, -ROAD_REACH, ROAD_REACH))
    where, kind = rng.uniform(-16, 16), rng.random()
    if kind < 0.25:
        street.furnish(rng, main, -ROAD_REACH, ROAD_REACH, 0)
    elif kind < 0.5:
        street.furnish(rng, main, where, ROAD_REACH, 1)
        street.furnish(rng, main, where - 1, -ROAD_REACH, 0)
    else:
        _add_junction(rng, street, main, where)
    return street


def _add_junction(rng: np.random.Generator, street: Street, main: Road, where: float) -> None:
    heading = main.heading_at(where) + np.pi / 2 + rng.uniform(-0.25, 0.25)
    side = Road(main.at(where, 0.0), heading, 0.0, 2, rng.uniform(3.0, 4.0))
    arms = [(-1,), (1,), (-1, 1), (-1, 1)][rng.integers(4)]
    corner_radius = rng.uniform(2, 4)
    roads = unary_union([street.asphalt, *(_surface(side, 0, arm * ROAD_REACH) for arm in arms)])
    street.asphalt = roads.buffer(corner_radius, 4).buffer(-corner_radius, 4).simplify(0.03)
    for direction in (-1, 1):
        near = where + direction * (side.half_width + corner_radius + 1)
        street.furnish(rng, main, near, direction * ROAD_REACH, 0.5)
    for arm in arms:
        street.furnish(rng, side, arm * (main.half_width + corner_radius), arm * ROAD_REACH, 0.5)
