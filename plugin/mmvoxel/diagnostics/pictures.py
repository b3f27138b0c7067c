"""Draws a cloud from above with its range, polylines and boxes, and these on the images."""

from __future__ import annotations

import contextlib
import hashlib
import re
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

with naming_extras():
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Rectangle
    from PIL import Image, UnidentifiedImageError

COLOURS = ("#e69f00", "#0072b2", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7f3c8d")
SOFTWARE, DPI = "mmvoxel", 110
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


def _plain(text: str) -> str:
    """Matplotlib reads $ as a formula, and fails on the stray bytes of a file name."""
    return text.encode(errors="replace").decode().replace("$", r"\$")


def _draw_points(axes: Axes, points: np.ndarray) -> None:
    points = points[np.isfinite(points[:, :4]).all(1)]
    points = points[:: 1 + len(points) // MAX_POINTS_DRAWN]
    if len(points):
        has_intensity = points.shape[1] > 3 and np.ptp(points[:, 3]) > 0
        shade = points[:, 3 if has_intensity else 2]
        low, high = np.percentile(shade, [1, 99])
        darkness = 0.25 + 0.75 * ((shade - low) / max(high - low, 1e-9)).clip(0, 1)
        x, y = points[:, :2].T
        axes.scatter(x, y, s=1.5, c=darkness, cmap="Greys", vmin=0, vmax=1, linewidths=0)


def _draw_lines(axes: Axes, polylines: Polylines, score_thr: float, style: dict[str, Any]) -> None:
    for at, (line, label) in enumerate(zip(polylines.lines, polylines.labels)):
        if polylines.scores is None or polylines.scores[at] >= score_thr:
            axes.plot(*line[:, :2].T, color=COLOURS[label % len(COLOURS)], **style)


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


def _draw_photo(axes: Axes, photo: Photo, points: np.ndarray) -> None:
    axes.set_title(
        _plain(f"{photo.name} (missing)" if photo.image is None else photo.name), fontsize=9
    )
    axes.set_axis_off()
    if photo.image is not None:
        axes.imshow(photo.image)
        axes.autoscale(False)
        seen = project(points[:: 1 + len(points) // MAX_POINTS_DRAWN], photo.lidar_to_pixel)
        u, v, depth = seen[seen[:, 2] > NEAREST_DRAWN].T
        axes.scatter(u, v, s=0.7, c=np.log(depth), cmap="turbo_r", vmin=1, vmax=4, linewidths=0)


def _on_photo(
    polylines: Polylines, photo: Photo, points: np.ndarray, ground_z: float | None
) -> Polylines:
    seen = [
        project(x, photo.lidar_to_pixel) for x in lines_in_3d(polylines.lines, points, ground_z)
    ]
    return polylines._replace(lines=[np.where(x[:, 2:] > NEAREST_DRAWN, x, np.nan) for x in seen])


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
    figure = Figure(figsize=(19 if photos else 9, 9))
    rows = max(1, (len(photos) + 1) // 2)
    grid = figure.add_gridspec(rows, 3, width_ratios=[1, 1, 1.3], wspace=0.12, hspace=0.12)
    axes = figure.add_subplot(
        grid[:, 2] if photos else 111,
        aspect="equal",
        xlabel="x (m)",
        ylabel="y (m)",
        title=_plain(title),
    )
    panels = [(figure.add_subplot(grid[divmod(at, 2)]), photo) for at, photo in enumerate(photos)]
    for panel, photo in panels:
        _draw_photo(panel, photo, points[:0] if predicted else points)
    _draw_points(axes, points)
    legend: list[tuple[Any, str]] = [
        (Line2D([], [], color=COLOURS[label % len(COLOURS)]), _plain(name))
        for label, name in enumerate(classes)
    ]
    for found, name in ((truth, "true"), (more_truth, "true"), (predicted, "predicted")):
        if isinstance(found, Boxes):
            found, name = _outlines(found), f"{name} box"
        if found is not None:
            style = STYLES[name]
            _draw_lines(axes, found, score_thr, style)
            for panel, photo in (each for each in panels if each[1].image is not None):
                lines = _on_photo(found, photo, points, ground_z)
                _draw_lines(panel, lines, score_thr, {**style, "marker": ""})
            legend.append((Line2D([], [], color="black", **style), name))
    if point_cloud_range is not None:
        x_min, y_min, _, x_max, y_max, _ = point_cloud_range
        box = Rectangle((x_min, y_min), x_max - x_min, y_max - y_min, fill=False, color="crimson")
        legend.append((axes.add_patch(box), "range"))
        if show_all:
            axes.autoscale_view()
        else:
            axes.set(xlim=(x_min - 1, x_max + 1), ylim=(y_min - 1, y_max + 1))
    if legend:
        axes.legend(*zip(*legend), loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    with replacing(path) as partial:
        figure.savefig(
            partial, format="png", dpi=DPI, metadata={"Software": SOFTWARE}, bbox_inches="tight"
        )
