"""What `mmvoxel predict` writes, and what it leaves alone."""

import json

import numpy as np
import pytest

from mmvoxel.io.map_files import read_polylines
from recordings import write_recording

pytestmark = [pytest.mark.any_stack, pytest.mark.filterwarnings("ignore::UserWarning")]


def _drive(root, simulated_root):
    """Of one frame, whose cloud is like those that `trained` knows."""
    (path,) = write_recording(root, frames=1).glob("points/*")
    np.save(path, np.load(simulated_root / "points/val_000000.npy"))
    return root


@pytest.fixture
def predict(trained, tmp_path, command):
    model = trained.config, trained.checkpoint, "--score-thr", 0
    return lambda *words: command("predict", *model, *words, "--out-dir", tmp_path / "out")


def test_a_second_drive_does_not_replace_the_firsts_results(predict, simulated_root, tmp_path):
    first, second = (_drive(tmp_path / name, simulated_root) for name in ("one", "two"))
    assert predict(first)[0] == predict(first)[0] == 0
    before = {each: each.read_bytes() for each in (tmp_path / "out").iterdir()}
    status, said = predict(second)
    assert status == 1 and "holds the results of ../one/points/" in said
    assert {each: each.read_bytes() for each in (tmp_path / "out").iterdir()} == before


def test_geojson_is_not_written_under_another_formats_name(predict, tmp_path):
    status, said = predict(tmp_path, "--geojson", tmp_path / "x.osm")
    assert status == 1 and "end its name in .geojson" in said and not (tmp_path / "x.osm").exists()


def test_geojson_in_metres_says_so(predict, simulated_root, tmp_path):
    import pyproj

    out = tmp_path / "lines.geojson"
    assert predict(_drive(tmp_path / "one", simulated_root), "--geojson", out)[0] == 0
    crs = pyproj.CRS(json.loads(out.read_text())["crs"]["properties"]["name"])
    assert crs.is_engineering and [each.unit_name for each in crs.axis_info] == ["metre"] * 2
    assert read_polylines(out).in_degrees is False


@pytest.mark.parametrize(
    "properties", [{"class": 1}, {"class": 1.0}, {"class": " 1 "}, {"class": "", "type": "1"}]
)
def test_a_class_is_the_same_however_a_table_saved_it(properties, tmp_path):
    geometry = {"type": "LineString", "coordinates": [[0, 0], [9, 0]]}
    path = tmp_path / "map.geojson"
    path.write_text(json.dumps({"type": "Feature", "properties": properties, "geometry": geometry}))
    assert [each.name for each in read_polylines(path).features] == ["1"]
