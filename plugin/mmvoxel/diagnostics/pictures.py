"""Draws a cloud from above with its range, polylines and boxes, and these on the images."""

from __future__ import annotations

import contextlib
import hashlib
import re
import struct
import threading
import zlib
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import numpy as np

from ..data.boxes import Boxes, box_poses
from ..data.ground import lines_in_3d
from ..data.index import Sample
from ..data.polylines import Polylines, transform
from ..data.views import image_of, lidar_to_pixel, project
from ..errors import OutputError
from ..extras import naming_extras
from ..io.files import replacing
from .diagnosis import percentiles
from .sheet import Layout, Sheet, sheet_for

with naming_extras():
    import cv2
    from matplotlib import colormaps
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
    from PIL import Image, PngImagePlugin, UnidentifiedImageError

COLOURS = ("#e69f00", "#0072b2", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7f3c8d")
SOFTWARE = "mmvoxel"
MAX_POINTS_DRAWN = 150_000
NEAREST_DRAWN = 1.0  # metres from a camera
STYLES: dict[str, dict[str, Any]] = {
    "true": {"linewidth": 6, "alpha": 0.3},
    "predicted": {"linewidth": 1.3, "marker": "o", "markersize": 2.5},
    "true box": {"linewidth": 2.5, "alpha": 0.5},
    "predicted box": {"linewidth": 0.8},
}
_RING = [(1, 0), (1, 1), (-1, 1), (-1, -1), (1, -1), (1, 0)]
# One stroke: from the middle to the front, around the bottom, up the front, and around the top.
BOX_STROKE = np.array([(0, 0, -1), *((*xy, z) for z in (-1, 1) for xy in _RING)]) / 2
_SHEET_LOCK = threading.Lock()


def file_name_for(name: str, suffix: str) -> str:
    """A name that stays inside its folder, and that differs for different names."""
    safe = re.sub(r"[^\w.-]|^\.", "_", name)[:100]
    if safe != name or not name:
        safe += "_" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return safe + suffix


def check_picture_path(path: Path, remedy: str) -> None:
    """Refuses a file that `draw_scene` did not write. A camera image often has its cloud's name."""
    if not path.is_file():
        return
    with contextlib.suppress(UnidentifiedImageError), Image.open(path) as picture:
        if picture.info.get("Software") == SOFTWARE:
            return
    raise OutputError(f"{path} is there, and mmvoxel did not draw it; {remedy}")


def _dots(sheet: Sheet, axes: Axes, xy: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """A plane of the axes' pixels, with each level at its place and 0 elsewhere."""
    plane = np.zeros(sheet.inside(axes).shape[:2], np.uint8)
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    rows, columns = len(plane), len(plane.T)
    column, row = (
        (xy[:, 0] - left) * (columns / (right - left)),
        (xy[:, 1] - top) * (rows / (bottom - top)),
    )
    seen = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
    plane[row[seen].astype(int), column[seen].astype(int)] = levels[seen]
    return plane


def _draw_points(sheet: Sheet, points: np.ndarray) -> None:
    if not len(points):
        return
    has_intensity = points.shape[1] > 3 and np.ptp(points[:, 3]) > 0
    shade = points[:, 3 if has_intensity else 2]
    low, high = percentiles(shade, [1, 99])
    darkness = 60 + 195 * ((shade - low) / max(high - low, 1e-9)).clip(0, 1)
    dots = _dots(sheet, sheet.top, points, darkness)
    dots = np.maximum(dots, cv2.dilate(dots, np.ones((2, 2), np.uint8)) // 2)
    paper = sheet.inside(sheet.top)
    np.minimum(paper, cv2.cvtColor(255 - dots, cv2.COLOR_GRAY2RGBA), out=paper)


def _draw_lines(sheet: Sheet, axes: Axes, polylines: Polylines, style: dict[str, Any]) -> None:
    gap, labels = np.full((1, 2), np.nan), np.asarray(polylines.labels)
    for label in np.unique(labels):
        own = [polylines.lines[at][:, :2] for at in np.flatnonzero(labels == label).tolist()]
        x, y = np.concatenate([part for line in own for part in (line, gap)]).T
        sheet.draw(axes, Line2D(x, y, color=_colour(label), transform=axes.transData, **style))


def _colour(label: int) -> str:
    return COLOURS[label % len(COLOURS)]


def _outlines(boxes: Boxes) -> Polylines:
    placed = zip(boxes.boxes[:, 3:6], box_poses(boxes.boxes))
    lines = [transform(BOX_STROKE * sizes, pose) for sizes, pose in placed]
    return Polylines(lines, boxes.labels, boxes.scores)


class Photo(NamedTuple):
    name: str
    image: np.ndarray | None
    lidar_to_pixel: np.ndarray


def photos_of(sample: Sample, root: Path) -> list[Photo]:
    return [Photo(x.name, image_of(x, root), lidar_to_pixel(x, sample)) for x in sample.cameras]


def _draw_photo(sheet: Sheet, panel: Axes, photo: Photo, points: np.ndarray) -> None:
    if photo.image is None:
        return
    paper = sheet.inside(panel)[..., :3]
    paper[:] = cv2.resize(photo.image, paper.shape[1::-1], interpolation=cv2.INTER_AREA)
    seen = project(points, photo.lidar_to_pixel)
    seen = seen[seen[:, 2] > NEAREST_DRAWN]
    dots = _dots(sheet, panel, seen, 1 + 254 * ((np.log(seen[:, 2]) - 1) / 3).clip(0, 1))
    paper[dots > 0] = colormaps["turbo_r"](dots[dots > 0], bytes=True)[:, :3]


def _on_photo(
    polylines: Polylines, photo: Photo, points: np.ndarray, ground_z: float | None
) -> Polylines:
    seen = [
        project(x, photo.lidar_to_pixel) for x in lines_in_3d(polylines.lines, points, ground_z)
    ]
    return polylines._replace(lines=[np.where(x[:, 2:] > NEAREST_DRAWN, x, np.nan) for x in seen])


def _shown(found: Polylines | Boxes, score_thr: float) -> Polylines:
    lines = _outlines(found) if isinstance(found, Boxes) else found
    if lines.scores is None:
        return lines
    kept = np.flatnonzero(np.asarray(lines.scores) >= score_thr).tolist()
    return Polylines([lines.lines[at] for at in kept], np.asarray(lines.labels)[kept])


def _view_of(parts: Sequence[np.ndarray]) -> tuple[float, ...]:
    xy = np.concatenate([np.zeros((0, 2)), *(part[:, :2] for part in parts)]).clip(-1e30, 1e30)
    xy = xy[~np.isnan(xy).any(1)]
    low, high = (xy.min(0), xy.max(0)) if len(xy) else np.zeros((2, 2))
    margin = max(0.05 * max(high - low), 1e-6 * np.abs(high).max()) or 1
    return *(low - margin), *(high + margin)


def _save(pixels: np.ndarray, path: Path) -> None:
    """With no row filters. Pillow would try each, in more time than the demo's model takes."""
    height, width, _ = pixels.shape
    rows = np.pad(cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB).reshape(height, -1), ((0, 0), (1, 0)))
    chunks = {
        b"IHDR": struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0),  # 8 bits, RGB
        b"tEXt": f"Software\0{SOFTWARE}".encode(),
        b"IDAT": zlib.compress(rows.data, 1),
        b"IEND": b"",
    }
    with replacing(path) as partial, open(partial, "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for name, content in chunks.items():
            PngImagePlugin.putchunk(file, name, content)


def draw_scene(
    path: Path,
    points: np.ndarray,
    point_cloud_range: Sequence[float] | None,
    classes: Sequence[str] = (),
    truth: Polylines | Boxes | None = None,
    predicted: Polylines | Boxes | None = None,
    score_thr: float = 0.0,
    title: str = "",
    show_all: bool = False,
    photos: Sequence[Photo] = (),
    ground_z: float | None = None,
    more_truth: Boxes | None = None,  # of a sample that has both kinds
) -> None:
    """Writes a PNG of the range, or with `show_all` of everything, wherever it lies.

    The photos stand beside it. Points are drawn on them only if nothing is predicted, to show the
    calibration. `ground_z` is the model's, so flat polylines lie where its masks have them.
    """
    thinned = points[:: 1 + len(points) // MAX_POINTS_DRAWN]
    thinned = thinned if np.isfinite(thinned).all() else thinned[np.isfinite(thinned[:, :4]).all(1)]
    layers = [
        (f"{name} box" if isinstance(found, Boxes) else name, _shown(found, score_thr))
        for found, name in ((truth, "true"), (more_truth, "true"), (predicted, "predicted"))
        if found is not None
    ]
    box = point_cloud_range
    outline = None if box is None else (*box[:2], *box[3:5])
    if outline and not show_all:
        view = tuple(np.add(outline, [-1, -1, 1, 1]))
    else:
        lines = [line for _, shown in layers for line in shown.lines]
        view = _view_of([thinned, np.reshape(outline or (), (-1, 2)), *lines])
    legend = (
        *((name, (("color", _colour(label)),)) for label, name in enumerate(classes)),
        *((name, (("color", "black"), *STYLES[name].items())) for name, _ in layers),
    )
    sizes = tuple(
        (f"{x.name} (missing)", 9, 16) if x.image is None else (x.name, *x.image.shape[:2])
        for x in photos
    )
    with _SHEET_LOCK:
        sheet = sheet_for(Layout(view, outline, legend, sizes))
        sheet.start(title)
        _draw_points(sheet, thinned)
        for name, shown in layers:
            _draw_lines(sheet, sheet.top, shown, STYLES[name])
        for panel, photo in zip(sheet.panels, photos):
            _draw_photo(sheet, panel, photo, thinned[:0] if predicted else thinned)
            for name, shown in layers if photo.image is not None else ():
                on_photo = _on_photo(shown, photo, points, ground_z)
                _draw_lines(sheet, panel, on_photo, {**STYLES[name], "marker": ""})
        _save(sheet.pixels, path)
