"""`mmvoxel stitch`, lines drawn on its picture, and predictions that lie over it."""

import gc
import json

import numpy as np
import pyproj
import pytest

from drives import DDAD, STRIPE_Y, write_drive
from mmvoxel.data.index import Index
from mmvoxel.data.shapes import planar
from mmvoxel.diagnostics import ground_picture

pytestmark = pytest.mark.filterwarnings("ignore")
ORIGIN = "--origin", 49.0, 8.4
FLAGS = {"metres": (), "east and north": ORIGIN, "utm": (*ORIGIN, "--projection", "utm")}


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    return write_drive(tmp_path_factory.mktemp("drive"), 8)


def _pixels(path):
    """As GDAL reads them: x, y and the grey of those that are not transparent, and the CRS."""
    import rasterio

    with rasterio.open(path) as picture:
        rows, columns = picture.read(4).nonzero()
        x, y = picture.transform * (columns + 0.5, rows + 0.5)
        return x, y, picture.read(2)[rows, columns], picture.crs


def _drawn(path, line, crs=None):
    geometry = {"type": "MultiLineString", "coordinates": [np.asarray(line).tolist()]}
    feature = {"type": "Feature", "properties": {"id": None, "class": "lane"}, "geometry": geometry}
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    path.write_text(json.dumps({"type": "FeatureCollection", **named, "features": [feature]}))
    return path


@pytest.mark.needs("rasterio")
@pytest.mark.parametrize("frame", FLAGS)
def test_a_line_drawn_on_the_paint_comes_back_on_it(drive, frame, tmp_path, command, monkeypatch):
    monkeypatch.setattr(ground_picture, "TILE", 256)
    out = tmp_path / "a & <b>.vrt"
    assert command("stitch", drive, "--out", out, *FLAGS[frame])[0] == 0
    x, y, grey, crs = _pixels(out)
    assert bool(crs) == (frame != "metres") and len(list(tmp_path.glob("*-tiles/*.png"))) > 4
    tiles = [np.column_stack(_pixels(each)[:3]) for each in tmp_path.glob("*-tiles/*.png")]
    by_tile, whole = (
        x[np.lexsort(x.round(3).T)] for x in (np.vstack(tiles), np.column_stack([x, y, grey]))
    )
    np.testing.assert_allclose(by_tile, whole, rtol=0, atol=1e-3)
    line = np.array([[x.min(), np.median(y[grey > 200])], [x.max(), np.median(y[grey > 200])]])
    saved = [(line, "urn:ogc:def:crs:EPSG::32632")] * (frame == "utm")
    if crs:
        to_degrees = pyproj.Transformer.from_crs(crs.to_wkt(), "EPSG:4326", always_xy=True)
        line = np.column_stack(to_degrees.transform(*line.T))
    for each in [*saved, (line, "urn:ogc:def:crs:OGC:1.3:CRS84")]:
        words = drive, "--out", tmp_path, "--map", _drawn(tmp_path / "lines.geojson", *each)
        assert command("create-data", "custom", *words, *FLAGS[frame], "--workers", 1)[0] == 0
        (found,) = Index(tmp_path / "train.jsonl")[0].polylines["lane"]
        assert np.abs(found[:, 1] - STRIPE_Y).max() < 0.1
    assert command("stitch", tmp_path / "train.jsonl", "--out", out)[0] == 0
    again = _pixels(out)
    assert (
        again[3] == crs
        and abs(np.median(again[1][again[2] > 200]) - np.median(y[grey > 200])) < 0.2
    )


@pytest.mark.needs("rasterio", "data")
def test_ddads_paint_is_brighter_than_the_road_beside_it(tmp_path, command):
    from shapely import LineString, distance, points

    assert command("stitch", DDAD, "--out", tmp_path / "ground.vrt")[0] == 0
    x, y, grey, _ = _pixels(tmp_path / "ground.vrt")
    features = json.loads((DDAD / "map.geojson").read_text())["features"]
    lines = [
        LineString(x["geometry"]["coordinates"])
        for x in features
        if x["properties"]["class"] != "kerb"
    ]
    apart = np.min([distance(points(x, y), line) for line in lines], 0)
    assert grey[apart < 0.08].mean() > 1.5 * grey[(apart > 0.5) & (apart < 1)].mean()


def test_stitch_replaces_only_its_own_files(drive, tmp_path, command):
    (tmp_path / "mine.vrt").write_text("<VRTDataset/>")
    (tmp_path / "other-tiles").mkdir()
    for name, flags, cause in [
        ("mine.vrt", [], "mmvoxel did not write it"),
        ("other.vrt", [], "other-tiles is there"),
        ("a.png", [], "must end in .vrt"),
        ("a.vrt", ["--resolution", 0], "must be over 0"),
        ("a.vrt", ["--resolution", 1e-4], "at most 8,192 pixels"),
        ("a.vrt", ["--columns", *"xyz"], "has no intensity"),
        ("a.vrt", ["--projection", "utm"], "needs --origin"),
    ]:
        assert cause in command("stitch", drive, "--out", tmp_path / name, *flags)[1]
    gc.collect()
    assert sorted(each.name for each in tmp_path.iterdir()) == ["mine.vrt", "other-tiles"]
    assert [command("stitch", drive, "--out", tmp_path / "a.vrt")[0] for _ in range(2)] == [0, 0]


@pytest.mark.slow
def test_predictions_keep_their_poses_and_lie_in_the_world(trained, tmp_path, command):
    root, out = write_drive(tmp_path / "drive", 2), tmp_path / "lines.geojson"
    model = "predict", trained.config, trained.checkpoint
    other_ground = "--cfg-options", "ignore_mismatch=[frame,range]"  # than the model knows
    words = *other_ground, "--out-dir", tmp_path, "--score-thr", 0, "--geojson", out
    to_metres = pyproj.Proj("+proj=tmerc +lat_0=49 +lon_0=8.4 +datum=WGS84")
    for flags in ((), ORIGIN):
        assert command(*model, root, *words, *flags)[0] == 0
        features = iter(json.loads(out.read_text())["features"])
        for path in sorted(tmp_path.glob("*.json")):
            frame = json.loads(path.read_text())
            assert abs(frame["timestamp"] - int(path.stem)) < 1000
            pose = planar(np.array(frame["pose"]))
            for vector, feature in zip(frame["vectors"], features):
                line, facts = np.array(feature["geometry"]["coordinates"]), feature["properties"]
                line = np.column_stack(to_metres(*line.T)) if flags else line
                np.testing.assert_allclose(
                    (line - pose[:2, 3]) @ pose[:2, :2], vector["pts"], atol=2e-3
                )
                assert (facts["class"], facts["frame"]) == (vector["cls_name"], path.stem)
        assert pose[0, 3] == pytest.approx(2, abs=0.01) and not list(features)
    assert "--geojson needs poses" in command(*model, root / "points", *words)[1]
    assert "did not write it" in command(*model, root, *words[:-1], root / "map.geojson")[1]
