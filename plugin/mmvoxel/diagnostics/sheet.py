"""A picture's axes, ticks and legend. They take long to draw, so frames that share them do."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, Sequence

import numpy as np

from ..extras import naming_extras

with naming_extras():
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.font_manager import findfont
    from matplotlib.lines import Line2D
    from matplotlib.patches import Rectangle
    from PIL import Image, ImageDraw, ImageFont

DPI = 110
# In pixels.
VIEW_SIDE, LEAST_SIDE, PHOTO_WIDTH = 760, 240, 520
LEFT, BOTTOM, TOP, GAP = 90, 52, 34, 12


class Layout(NamedTuple):
    view: Sequence[float]  # x_min, y_min, x_max, y_max
    outline: Sequence[float] | None  # of the range, likewise
    legend: Sequence[tuple[str, Sequence[tuple[str, Any]]]]  # each name, and its line's style
    photos: Sequence[tuple[str, int, int]]  # each name, height and width


def _valid(text: str) -> str:
    """Without the stray bytes of a file name."""
    return text.encode(errors="replace").decode()


def plain(text: str) -> str:
    """Matplotlib reads $ as a formula."""
    return _valid(text).replace("$", r"\$")


class Sheet:
    """`top` shows the scene from above, and `panels` are for the photos."""

    def __init__(self, layout: Layout) -> None:
        self._figure = Figure(dpi=DPI, facecolor="white")
        self._canvas = FigureCanvasAgg(self._figure)
        self._font = ImageFont.truetype(str(findfont("DejaVu Sans")), 18)
        places: dict[Axes, tuple[int, int, int, int]] = {}
        self.panels, bottom = [], 0
        for first in range(0, len(layout.photos), 2):
            row, tallest = layout.photos[first : first + 2], 0
            for column, (name, rows, columns) in enumerate(row):
                self.panels.append(self._add_panel(name, rows, columns))
                scale = PHOTO_WIDTH / max(rows, columns)
                width, height = (max(1, round(side * scale)) for side in (columns, rows))
                places[self.panels[-1]] = (
                    GAP + column * (PHOTO_WIDTH + GAP),
                    bottom + TOP,
                    width,
                    height,
                )
                tallest = max(tallest, height)
            bottom += TOP + tallest
        left = LEFT + min(len(layout.photos), 2) * (PHOTO_WIDTH + GAP)
        self.top, width, height = self._add_top(layout)
        places[self.top] = left, TOP, width, height
        legend = self.top.get_legend()
        room = legend.get_window_extent(self._canvas.get_renderer()).size if legend else (0, 0)
        across = left + width + math.ceil(room[0]) + 3 * GAP
        down = max(bottom + GAP, TOP + BOTTOM + max(height, math.ceil(room[1])))
        self._figure.set_size_inches((across + 0.01) / DPI, (down + 0.01) / DPI)
        for axes, (x, y, width, height) in places.items():
            axes.set_position((x / across, 1 - (y + height) / down, width / across, height / down))
        self._canvas.draw()
        self.pixels = np.asarray(self._canvas.buffer_rgba())
        self._blank, self._places = self.pixels.copy(), places

    def _add_panel(self, name: str, rows: int, columns: int) -> Axes:
        panel = self._figure.add_axes((0, 0, 1, 1), label=str(len(self.panels)))
        panel.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
        panel.set_title(plain(name), fontsize=9)
        panel.set_axis_off()
        return panel

    def _add_top(self, layout: Layout) -> tuple[Axes, int, int]:
        low, high = np.reshape(layout.view, (2, 2))
        scale = VIEW_SIDE / max(high - low)
        sides = np.maximum((high - low) * scale, LEAST_SIDE).round()
        x_limits, y_limits = (low + high)[:, None] / 2 + np.outer(sides / scale, [-0.5, 0.5])
        axes = self._figure.add_axes((0, 0, 1, 1), xlabel="x (m)", ylabel="y (m)")
        axes.set(xlim=x_limits, ylim=y_limits)
        legend: list[tuple[Artist, str]] = [
            (Line2D([], [], **dict(style)), plain(name)) for name, style in layout.legend
        ]
        if layout.outline:
            x_min, y_min, x_max, y_max = layout.outline
            box = Rectangle(
                (x_min, y_min), x_max - x_min, y_max - y_min, fill=False, color="crimson"
            )
            legend.append((axes.add_patch(box), "range"))
        if legend:
            axes.legend(*zip(*legend), loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
        return axes, int(sides[0]), int(sides[1])

    def start(self, title: str) -> None:
        self.pixels[:] = self._blank
        band = self.pixels[: TOP - 4, self._places[self.top][0] :]
        heading = Image.fromarray(band)  # Pillow sets text several times faster
        ImageDraw.Draw(heading).text((0, 6), " ".join(_valid(title).split()), "black", self._font)
        band[:] = heading

    def inside(self, axes: Axes) -> np.ndarray:
        """(rows, columns, 4): its part of `pixels`."""
        x, y, width, height = self._places[axes]
        return self.pixels[y : y + height, x : x + width]

    def draw(self, axes: Axes, artist: Artist) -> None:
        artist.set_figure(self._figure)
        artist.set_clip_box(axes.bbox)
        artist.draw(self._canvas.get_renderer())


sheet_for = functools.lru_cache(maxsize=2)(Sheet)
