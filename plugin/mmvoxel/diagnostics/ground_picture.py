"""Stitches the ground's intensity along a drive into a picture that a GIS puts in its place."""

from __future__ import annotations

import functools
import itertools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Iterator, Tuple
from xml.etree import ElementTree

import cv2
import numpy as np
from PIL import Image

from ..data.ground import MAX_SLOPE, lowest_in_squares, measure_ground
from ..data.index import Sample
from ..data.recordings.frames import Frames
from ..data.recordings.streams import GIVE_POSES
from ..data.sweeps import SweepReader, as_features, chosen_rows
from ..errors import InputError, OutputError
from ..io.files import (
    ScratchFolder,
    check_replaceable,
    replacing,
    replacing_together,
    save_array,
    writing,
)
from ..progress import note, results_of, warn_unused

if TYPE_CHECKING:
    from pyproj import CRS

TILE = 2048  # pixels
SPARE_TILES = 2  # stay in memory, beside those of the last frame
MAX_PIXELS_OF_REACH = 4 * TILE
ABOVE_LOWEST = 0.25  # in metres, within a square metre; it lets a kerb in
_MARK = "<!-- mmvoxel stitch -->\n"
Tile = Tuple[int, int]


def _ground_of(points: np.ndarray, pose: np.ndarray, reach: float) -> np.ndarray:
    """(N, 4): x and y in the world, a weight that favours the near points, and the intensity."""
    points = as_features(points, 1.0)[:, :4].astype(np.float64, order="F")
    points.T[:3] = np.einsum("ij,jn->in", pose[:3, :3], points.T[:3])  # upright, if it is tilted
    distances, level = np.hypot(points[:, 0], points[:, 1]), measure_ground(points)
    if level is None:
        return np.zeros((0, 4))
    is_low = (distances < reach) & (np.abs(points[:, 2] - level) < 0.5 + 2 * MAX_SLOPE * distances)
    points, distances = chosen_rows(points, is_low), distances[is_low]
    if not len(points):
        return points
    squares, lowest = lowest_in_squares(points)
    is_ground = points[:, 2] < lowest.take(squares) + ABOVE_LOWEST
    points[:, :2] += pose[:2, 3]
    points[:, 2] = 1 / (1 + distances**2)
    return chosen_rows(points, is_ground)


class _Sums:
    """Each pixel's weight and weighted intensity. Only the latest tiles stay in memory.

    The others are in plain files, since a mapped file on a full disk would kill the process.
    """

    def __init__(self, parent: Path, resolution: float) -> None:
        self._scratch, self._resolution = ScratchFolder(parent), resolution
        self._in_memory: dict[Tile, np.ndarray] = {}  # the one that was used last is last
        self.tiles: set[Tile] = set()

    def _path_of(self, tile: Tile) -> Path:
        return self._scratch.path / "{}_{}.npy".format(*tile)

    def open(self, tile: Tile) -> np.ndarray:
        """(2, TILE, TILE), with y rising."""
        if tile in self._in_memory:
            return self._in_memory[tile]
        sums = np.zeros((2, TILE * TILE), np.float32)
        if tile in self.tiles:
            saved = np.load(self._path_of(tile))
            sums[:, saved["pixel"]] = saved["weight"], saved["total"]
        return sums.reshape(2, TILE, TILE)

    def _put_away(self, tile: Tile) -> None:
        sums = self._in_memory.pop(tile).reshape(2, -1)
        seen = np.flatnonzero(sums[0])
        saved = np.empty(len(seen), [("pixel", "i4"), ("weight", "f4"), ("total", "f4")])
        saved["pixel"], saved["weight"], saved["total"] = seen, *sums[:, seen]
        with writing(self._path_of(tile)):
            save_array(self._path_of(tile), saved)

    def add(self, ground: np.ndarray) -> None:
        x, y = np.floor(ground.T[:2] / self._resolution).astype(np.int64)
        across, down = x // TILE, y // TILE
        pixels = (y - down * TILE) * TILE + x - across * TILE
        values = np.array([ground[:, 2], ground[:, 2] * ground[:, 3]], np.float32)
        spans = (range(each.min(), each.max() + 1) if len(x) else () for each in (across, down))
        masks = {(a, b): (across == a) & (down == b) for a, b in itertools.product(*spans)}
        touched = [tile for tile, mine in masks.items() if mine.any()]
        for tile in touched:
            sums = self.open(tile)
            self._in_memory.pop(tile, None)
            self._in_memory[tile] = sums
            self.tiles.add(tile)
            for plane, added in zip(sums.reshape(2, -1), values):
                np.add.at(plane, pixels[masks[tile]], added[masks[tile]])
        for tile in list(self._in_memory)[: -len(touched) - SPARE_TILES]:
            self._put_away(tile)

    def contrast(self) -> np.ndarray:
        """The intensities that become black and white, alike in every tile."""
        picked = []
        for weights, totals in map(self.open, sorted(self.tiles)):
            seen = np.flatnonzero(weights)[::29]
            picked.append(totals.flat[seen] / weights.flat[seen])
        return np.quantile(np.concatenate(picked), [0.01, 0.99])

    def picture(self, tile: Tile, black: float, white: float, route: np.ndarray) -> Image.Image:
        """A pixel with no point takes its neighbours' mean, or is transparent. The route is red."""
        weights, totals = sums = self.open(tile)
        around = (cv2.sepFilter2D(each, -1, np.ones(3), np.ones(3)) for each in sums)
        weights, totals = (np.where(weights > 0, *pair) for pair in list(zip(sums, around)))
        shares = (totals / np.maximum(weights, 1e-30) - black) / max(white - black, 1e-30)
        grey = shares.clip(0, 1)
        pixels = (255 * np.stack([grey, grey, grey, weights > 0], -1)).round().astype(np.uint8)
        steps = np.floor(route / self._resolution) - np.multiply(tile, TILE)
        cv2.polylines(pixels, list(steps.astype(np.int32)), False, (255, 0, 0, 255))
        return Image.fromarray(pixels[::-1])


def _mosaic(
    files: dict[Tile, str],
    corner: Callable[[Tile], list[float]],
    resolution: float,
    crs: CRS | None,
) -> str:
    """GDAL's virtual raster of all the tiles. `corner` gives a tile's top left in the CRS."""
    (left, bottom), (right, top) = np.min(list(files), 0), np.max(list(files), 0)
    add, sizes = ElementTree.SubElement, (right - left + 1, top - bottom + 1)
    root = ElementTree.Element("VRTDataset")
    root.attrib.update(rasterXSize=str(sizes[0] * TILE), rasterYSize=str(sizes[1] * TILE))
    if crs:
        add(root, "SRS").text = crs.to_wkt()
    x, y = corner((left, top))
    add(root, "GeoTransform").text = ", ".join(map(str, (x, resolution, 0, y, 0, -resolution)))
    whole = {"xOff": "0", "yOff": "0", "xSize": str(TILE), "ySize": str(TILE)}
    for number, colour in zip("1234", ("Red", "Green", "Blue", "Alpha")):
        band = add(root, "VRTRasterBand", dataType="Byte", band=number)
        add(band, "ColorInterp").text = colour
        for (column, row), name in files.items():
            source = add(band, "SimpleSource")
            add(source, "SourceFilename", relativeToVRT="1").text = name
            add(source, "SourceBand").text = number
            add(source, "SrcRect", whole)
            place = {"xOff": str((column - left) * TILE), "yOff": str((top - row) * TILE)}
            add(source, "DstRect", {**whole, **place})
    return _MARK + ElementTree.tostring(root, "unicode")


def _tile_folder(out: Path) -> Path:
    return out.with_name(f"{out.stem}-tiles")


def _tiles_of(out: Path) -> set[Path]:
    names = re.findall(rb"/(-?\d+_-?\d+\.png)<", out.read_bytes()) if out.is_file() else []
    return {_tile_folder(out) / name.decode() for name in names}


def check_settings(out: Path, resolution: float, reach: float) -> None:
    if not 0 < reach <= MAX_PIXELS_OF_REACH * resolution < np.inf:
        raise InputError(
            f"--resolution is {resolution} and --reach {reach}, but both must be over 0, and the "
            f"reach at most {MAX_PIXELS_OF_REACH:,} pixels"
        )
    if out.suffix != ".vrt":
        raise InputError(f"--out is {out}, but it must end in .vrt")
    check_replaceable(out, _MARK.encode(), "choose another --out")
    if _tile_folder(out).exists() and not out.exists():
        raise OutputError(
            f"{_tile_folder(out)} is there without {out.name}; remove it, or choose another --out"
        )


def _read_ground(reader: SweepReader, reach: float, sample: Sample) -> np.ndarray:
    points = reader.read(sample.frame)
    if len(points) and points.shape[1] < 4:
        raise InputError(f"{reader.name_of(sample)} has no intensity; name one with --columns")
    return _ground_of(points, sample.frame.pose, reach)


def _grounds(frames: Frames, reach: float, workers: int | None) -> Iterator[np.ndarray]:
    reader, bare, posed = SweepReader(frames.root, frames.reader), [], frames.posed()
    if not posed:
        raise InputError(f"{frames.root} has no poses to lay its clouds by; {GIVE_POSES}")
    if len(posed) < len(frames.samples):
        note(f"{frames.root}: {len(frames.samples) - len(posed):,} frames with no pose are skipped")
    read = functools.partial(_read_ground, reader, reach)
    for ground, sample in zip(results_of(read, posed, workers, "Stitching"), posed):
        if not len(ground):
            bare.append(sample.token)
        yield ground
    warn_unused(frames.root, "these frames show no ground within 15 m", bare)


def stitch(
    frames: Frames, out: Path, resolution: float, reach: float, workers: int | None = 1
) -> str:
    """Returns what was written."""
    crs, offset = (frames.projection and frames.projection.placement()) or (None, np.zeros(2))
    folder, sums = _tile_folder(out), _Sums(out.parent, resolution)
    for ground in _grounds(frames, reach, workers):
        sums.add(ground)
    if not sums.tiles:
        raise InputError(f"no frame of {frames.root} shows the ground; see `mmvoxel inspect`")

    def corner(tile: Tile) -> list[float]:
        return (np.add(tile, [0, 1]) * TILE * resolution + offset).tolist()

    (black, white), files = sums.contrast(), {}
    earlier, places = _tiles_of(out), np.array([x.frame.pose[:2, 3] for x in frames.posed()])
    route = np.stack([places[:-1], places[1:]], 1)
    route = route[np.linalg.norm(route[:, 1] - route[:, 0], axis=1) < reach / 2]  # or it is a gap
    with replacing_together():
        for tile in sorted(sums.tiles):
            path, (x, y) = folder / "{}_{}.png".format(*tile), corner(tile)
            with replacing(path) as partial:
                sums.picture(tile, black, white, route).save(partial, "PNG")
            with replacing(path.with_suffix(".pgw")) as partial:
                numbers = resolution, 0, 0, -resolution, x + resolution / 2, y - resolution / 2
                partial.write_text("".join(f"{each}\n" for each in numbers))
            files[tile] = f"{folder.name}/{path.name}"
        with replacing(out) as partial:
            partial.write_text(_mosaic(files, corner, resolution, crs), encoding="utf-8")
    for path in earlier - _tiles_of(out):  # which would lie among the new ones, in another scale
        path.unlink(missing_ok=True)
        path.with_suffix(".pgw").unlink(missing_ok=True)
    frame = frames.projection.description if frames.projection and crs else "the poses' own metres"
    return f"{len(files)} tiles in {frame}, from black at {black:g} to white at {white:g}"
