"""What `mmvoxel predict` writes, and what it leaves alone."""

import json

import numpy as np
import pytest

from mmvoxel.io.map_files import read_polylines
from mmvoxel.io.projection import Projection
from mmvoxel.maps.drive import Drive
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


def _long_drive(root, simulated_root, places):
    (root / "points").mkdir(parents=True)
    rows = ["name,timestamp,x,y,yaw"]
    for number, (x, y) in enumerate(places):
        (root / f"points/{number:02d}.npy").symlink_to(simulated_root / "points/val_000000.npy")
        rows.append(f"{number:02d},{number / 2},{x},{y},0")
    (root / "poses.csv").write_text("\n".join(rows))
    return root


def test_frames_beyond_a_jump_are_not_fused(predict, simulated_root, tmp_path):
    places = [(5 + 2 * at, 0 if at < 7 else 40) for at in range(11)]
    assert (
        predict(_long_drive(tmp_path / "all/one", simulated_root, places).parent, "--no-pictures")[
            0
        ]
        == 0
    )
    with pytest.warns(UserWarning, match=r"no pose that fits a map.*\(4\)"):
        drive = Drive(tmp_path / "out", Projection())
    assert list(drive.seen(np.array([20, 20 + 40j])) > 0) == [True, False]


def test_frames_take_an_origin_for_fusing(predict, simulated_root, tmp_path):
    drive, origin = _long_drive(tmp_path / "one", simulated_root, [(5, 0)]), ("--origin", 48, 9)
    assert "there are none" in predict(drive / "points/00.npy", *origin)[1]
    assert predict(drive, "--no-pictures", *origin)[0] == 0
    assert Drive(tmp_path / "out", Projection()).projection.for_autoware()["map_origin"] == {
        "latitude": 48,
        "longitude": 9,
    }


def test_drives_in_unrelated_worlds_are_not_fused(trained, command, simulated_root, tmp_path):
    def fuse(**starts):
        for name, start in starts.items():
            drive = _long_drive(tmp_path / name, simulated_root, [(start, 0), (start + 2, 0)])
            model = trained.config, trained.checkpoint, drive, "--score-thr", 0, "--no-pictures"
            assert command("predict", *model, "--out-dir", tmp_path / "out" / name)[0] == 0
        return command(
            "fuse", tmp_path / "out", "--out", tmp_path / "map.osm", "--score-thr", 0.001
        )

    assert fuse(mapping=0, localised=30)[0] == 0
    status, said = fuse(another=0)
    assert status == 1 and "both start at the origin" in said
