"""`mmvoxel fuse` on the frames of a model whose errors are known, and `evaluate` on whole maps."""

import json

import numpy as np
import pytest
import yaml
from benchmarks.town import make_town, true_map, write_noisy_frames
from shapely.geometry import LineString, MultiLineString, Polygon

from bag_files import pose
from mmvoxel.data.datasets.custom.class_choice import ClassChoice
from mmvoxel.data.datasets.custom.world_map import read_map
from mmvoxel.data.polylines import is_closed
from mmvoxel.io.projection import Projection
from mmvoxel.maps.drive import Drive
from mmvoxel.maps.fusing import fuse

ALONG_X = [pose(x) for x in range(-10, 71, 2)]
STRAIGHT = np.array([[-60.0, 3], [120, 3]])
CROSSING = np.array([[20.0, -5], [24, -5], [24, 5], [20, 5], [20, -5]])
STREET = {"divider": [STRAIGHT], "ped_crossing": [CROSSING]}
PLACE = 48.5, 9.2


def fused(folder, by_class, poses=ALONG_X, reach=1.0, **options):
    write_noisy_frames(folder, by_class, poses, **options)
    return fuse(Drive(folder, Projection()), 0.3, reach)


def read(path, projection=None):
    return read_map(path, ClassChoice(None, None), projection or Projection(), False).by_class


def farthest(first, second):
    return LineString(first).hausdorff_distance(LineString(second))


def write_lines(path, by_class):
    path.write_text(
        json.dumps({name: [np.array(x).tolist() for x in by_class[name]] for name in by_class})
    )
    return path


def test_a_town_driven_both_ways_has_one_better_line_for_each_true_one(command, tmp_path):
    road, street = make_town(200)
    poses = [road.pose(along, way) for way in (1, -1) for along in range(0, 200, 3)]
    frames, out = tmp_path / "frames", tmp_path / "map.geojson"
    write_noisy_frames(frames, true_map(street), poses)
    assert command("fuse", frames, "--out", out)[0] == 0 and out.with_suffix(".png").exists()
    truth = write_lines(tmp_path / "true.geojson", true_map(street))
    scores = json.loads(command("evaluate", out, truth, "--predictions", frames, "--json")[1])
    assert len(scores) == 3
    for row in scores.values():
        assert abs(row["lines"] - row["truths"]) <= 1 and row["F1@0.5"] > 0.95
        assert row["distance"] < min(0.1, row["unfused"] / 2)
    assert all(map(is_closed, read(out)["ped_crossing"]))
    whole = json.loads(command("evaluate", out, truth, "--json")[1])
    assert whole["boundary"]["F1@1.0"] < 0.8  # the side streets go on, unseen


@pytest.mark.parametrize("rise", [6, 12])
def test_a_fork_is_two_lines_that_touch(rise, tmp_path):
    branch = np.array([[20.0, 3], [50, 3 - rise]])
    first, second = fused(tmp_path, {"divider": [STRAIGHT, branch]}, noise=0.2)["divider"]
    assert LineString(first).distance(LineString(second)) < 0.05
    truth = LineString(STRAIGHT).union(LineString(branch)).buffer(0.5)
    assert truth.contains(LineString(first)) and truth.contains(LineString(second))
    assert LineString(branch).difference(MultiLineString([first, second]).buffer(1)).length < 2


@pytest.mark.parametrize(
    "line",
    [
        [[0, 5], [30, 5], [30, -8]],
        [[0, 5], [30, 5], [33, 2], [30, -1], [0, -1]],
        [[20, 2], [32, 2], [32, 7], [20, 7], [20, 2]],
        [[30 + 6 * np.cos(x), 6 * np.sin(x)] for x in np.arange(25) % 24 * np.pi / 12],
    ],
    ids=["corner", "hairpin", "island", "roundabout"],
)
def test_a_line_that_turns_stays_one(line, tmp_path):
    line = np.array(line, float)
    (found,) = fused(tmp_path, {"boundary": [line]}, noise=0.15)["boundary"]
    assert farthest(found, line) < 1.2 and is_closed(found) == is_closed(line)


def test_lines_that_cross_stay_apart(tmp_path):
    lines = [np.array([[0.0, 3], [60, 3]]), np.array([[30.0, -6], [30, 9]])]
    found = sorted(fused(tmp_path, {"divider": lines})["divider"], key=lambda x: -np.ptp(x[:, 0]))
    assert len(found) == 2 and max(map(farthest, found, lines)) < 1.1


def test_the_merge_distance_decides_whether_close_lines_are_one(tmp_path):
    lines = {"divider": [STRAIGHT, STRAIGHT + np.array([0, 0.5])]}
    assert [len(fused(tmp_path, lines, reach=x, noise=0.05)["divider"]) for x in (1, 0.25)] == [
        1,
        2,
    ]


def test_centrelines_keep_their_directions(tmp_path):
    found = fused(tmp_path, {"centerline": [STRAIGHT, STRAIGHT[::-1] - [0, 0.4]]}, noise=0.1)
    ways = {np.sign(x[-1, 0] - x[0, 0]): x[:, 1].mean() for x in found["centerline"]}
    assert len(found["centerline"]) == 2 and ways == pytest.approx({1: 3, -1: 2.6}, abs=0.05)


def test_crossings_that_touch_stay_apart_and_cut_outlines_do_not_shrink_one(tmp_path):
    beside = np.array([[23.0, 4], [35, 4], [35, 8], [23, 8], [23, 4]])
    long = np.array([[50.0, -4], [54, -4], [54, 13], [50, 13], [50, -4]])
    poses = [pose(x, y) for x in range(0, 71, 2) for y in (-3, 3)]
    found = fused(tmp_path, {"ped_crossing": [CROSSING, beside, long]}, poses, noise=0.2)
    assert len(found["ped_crossing"]) == 3
    for ours, theirs in zip(
        sorted(found["ped_crossing"], key=lambda x: x[:, 0].mean()), (CROSSING, beside, long)
    ):
        ours, theirs = Polygon(ours), Polygon(theirs)
        assert ours.intersection(theirs).area > 0.85 * ours.union(theirs).area


def test_a_crossing_that_is_drawn_as_two_edges_stays_so(tmp_path):
    found = fused(tmp_path, {"crosswalk": [CROSSING[1:3], CROSSING[3:]]})["crosswalk"]
    assert [is_closed(line) for line in found] == [False, False]


def test_a_vehicle_that_waits_has_one_vote(tmp_path):
    wrong = {"divider": [STRAIGHT + np.array([0, 0.6]), STRAIGHT - [0, 6]]}
    jitter = np.random.default_rng(0).normal(0, 0.05, (300, 3))
    write_noisy_frames(
        tmp_path / "waiting", wrong, [pose(31 + x, y, 0, z / 10) for x, y, z in jitter]
    )
    (found,) = fused(tmp_path, {"divider": [STRAIGHT]}, noise=0.1)["divider"]
    assert np.abs(found[(found[:, 0] > 0) & (found[:, 0] < 60), 1] - 3).max() < 0.1
    frames = {frame for _, _, frame in Drive(tmp_path, Projection()).found["divider"]}
    assert len(frames) == len(ALONG_X) + 1


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """Of a street on a slope, with a class whose name is no plain word."""
    folder = tmp_path_factory.mktemp("frames")
    by_class = {**STREET, 'a "$<&_{$': [STRAIGHT - [0, 7]]}
    raised = {k: [np.column_stack([x, x[:, 0] / 20]) for x in own] for k, own in by_class.items()}
    write_noisy_frames(folder, raised, ALONG_X, noise=0.1)
    return folder


@pytest.mark.parametrize("name", ["map.geojson", "map.osm"])
@pytest.mark.parametrize("origin", [None, PLACE])
def test_a_map_comes_back_unchanged(name, origin, frames, command, tmp_path):
    flags = ["--origin", *origin] if origin else []
    assert command("fuse", frames, "--out", tmp_path / name, *flags)[0] == 0
    made = fuse(Drive(frames, Projection()), 0.3, 1)
    found = read(tmp_path / name, Projection(origin))
    assert sorted(found) == sorted(made) and len(made) == 3
    for (ours,), (theirs,) in ((found[key], made[key]) for key in made):
        if is_closed(theirs):  # Lanelet2 stores it as two sides, so it may start elsewhere
            ours, theirs = (np.unique(x.round(3), axis=0) for x in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, atol=2e-4)
        assert np.abs(ours[:, 2] - ours[:, 0] / 20).mean() < 0.1
    assert farthest(found["ped_crossing"][0], made["ped_crossing"][0]) < 2e-4


def test_a_map_with_no_place_stays_in_its_metres_when_it_is_given_one(frames, command, tmp_path):
    command("fuse", frames, "--out", tmp_path / "map.osm")
    (plain,), (placed,) = (
        read(tmp_path / "map.osm", Projection(x))["divider"] for x in (None, PLACE)
    )
    assert np.array_equal(plain, placed)


@pytest.mark.needs("lanelet2")
@pytest.mark.parametrize("kind", ["Local", "LocalCartesianUTM", "TransverseMercator"])
def test_lanelet2_loads_the_map_in_the_poses_metres(kind, frames, command, tmp_path):
    import lanelet2
    from lanelet2.projection import LocalCartesianProjector, UtmProjector

    origin = (0, 0) if kind == "Local" else PLACE
    flags = {"Local": [], "TransverseMercator": ["--origin", *origin]}
    flags["LocalCartesianUTM"] = ["--origin", *origin, "--projection", "utm"]
    command("fuse", frames, "--out", tmp_path / "map.osm", *flags[kind])
    info = yaml.safe_load((tmp_path / "map_projector_info.yaml").read_text())
    place = info.get("map_origin", {"latitude": 0, "longitude": 0})
    assert (info["projector_type"], place["latitude"], place["longitude"]) == (kind, *origin)
    # Only Autoware has a transverse Mercator. Near its origin, that is the tangent plane.
    projector = LocalCartesianProjector if kind == "TransverseMercator" else UtmProjector
    loaded, errors = lanelet2.io.loadRobust(
        str(tmp_path / "map.osm"), projector(lanelet2.io.Origin(*origin))
    )
    assert list(errors) == [] and len(loaded.lineStringLayer) == 4
    for point in loaded.pointLayer:
        metres = [float(point.attributes[key]) for key in ("local_x", "local_y")]
        assert [point.x, point.y] == pytest.approx(metres, abs=2e-3)
    (crosswalk,) = loaded.laneletLayer
    rules = lanelet2.traffic_rules
    assert rules.create(rules.Locations.Germany, rules.Participants.Pedestrian).canPass(crosswalk)
    for side in (crosswalk.leftBound, crosswalk.rightBound):  # across the street
        assert abs(side[0].y - side[len(side) - 1].y) > 9 and not side.inverted()


def test_frames_bring_their_place_on_the_earth_and_cannot_have_two(command, tmp_path):
    settings, out = {"origin": PLACE, "name": "EPSG:32632"}, tmp_path / "map.osm"
    write_noisy_frames(tmp_path / "a", {"divider": [STRAIGHT]}, ALONG_X, 0, projection=settings)
    assert command("fuse", tmp_path, "--out", out)[0] == 0
    assert "LocalCartesianUTM" in (tmp_path / "map_projector_info.yaml").read_text()
    (line,) = read(out, Projection(PLACE, "utm"))["divider"]
    assert np.median(abs(line[:, 1] - 3)) < 0.05
    assert "two origins" in command("fuse", tmp_path, "--out", out, "--origin", 48, 9)[1]
    write_noisy_frames(tmp_path / "b", {"divider": [STRAIGHT]}, ALONG_X[:1])
    assert "two origins" in command("fuse", tmp_path, "--out", out)[1]


def test_a_map_is_scored_by_length(command, tmp_path):
    truth = {"line_thin": [[[0, 0], [100, 0]], [[0, 9], [100, 9]]], "wall": [[[0, 20], [9, 20]]]}
    ours = {"lane": [[[0, 0.75], [50, 0.75]], [[50, 0.25], [100, 0.25]]]}
    files = write_lines(tmp_path / "a.geojson", ours), write_lines(tmp_path / "b.json", truth)
    scores = json.loads(command("evaluate", *files, "--class-map", "lane=line_thin", "--json")[1])
    expected = {"F1@0.5": 1 / 3, "F1@1.0": 2 / 3, "F1@1.5": 2 / 3, "distance": 0.5, "unfused": None}
    assert scores == {"lane": pytest.approx({"truths": 2, "lines": 2, **expected}, abs=0.01)}
    assert command("evaluate", *files)[1].splitlines()[1].split() == [
        "lane",
        "0",
        "2",
        "0.0",
        "0.0",
        "0.0",
        "-",
        "-",
    ]


def test_maps_in_degrees_need_no_flag(frames, command, tmp_path):
    for name in ("map.osm", "map.geojson"):
        command("fuse", frames, "--out", tmp_path / name, "--origin", *PLACE)
    said = command("evaluate", tmp_path / "map.osm", tmp_path / "map.geojson", "--json")[1]
    assert [(x["F1@0.5"], x["distance"]) for x in json.loads(said).values()] == [(1, 0)] * 3


def test_frames_in_metres_need_the_origin_of_maps_in_degrees(frames, command, tmp_path):
    out, origin = tmp_path / "map.geojson", ("--origin", *PLACE)
    command("fuse", frames, "--out", out, *origin)
    scoring = "evaluate", out, out, "--predictions", frames, "--json"
    assert "--origin LATITUDE LONGITUDE" in command(*scoring)[1]
    assert json.loads(command(*scoring, *origin)[1])["divider"]["F1@0.5"] == 1


def test_a_second_map_does_not_move_the_first(frames, command, tmp_path):
    def write(name, *place):
        return command("fuse", frames, "--out", tmp_path / name, "--origin", *place)

    assert write("a.osm", 1, 2)[0] == write("a.osm", *PLACE)[0] == write("b.osm", *PLACE)[0] == 0
    assert "a.osm elsewhere" in write("c.osm", 1, 2)[1]
    assert "latitude: 48.5" in (tmp_path / "map_projector_info.yaml").read_text()
    assert "--out-dir" in command("fuse", tmp_path / "x", "--out", tmp_path / "a.osm")[1]


@pytest.mark.parametrize("name", ["map.osm", "map.png", "map_projector_info.yaml"])
def test_only_its_own_files_are_replaced(name, frames, command, tmp_path):
    (tmp_path / name).write_text("mine")
    status, said = command("fuse", frames, "--out", tmp_path / "map.osm")
    assert status == 1 and f"{name} is there" in said
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "change, flags, cause",
    [
        ({"range": None}, [], "no frame with a pose"),
        ({"pose": None}, [], "0.json is no frame of a map model: 'pose'"),
        ({"vectors": [{"cls_name": "a", "pts": [[0, 0]]}]}, [], "the polyline [[0, 0]] must"),
        ({"vectors": []}, [], "agree on no line"),
        ({}, ["--out", "map.shp"], "end its name in .geojson"),
        ({}, ["--score-thr", "nan"], "--score-thr must be"),
    ],
)
def test_a_fault_is_named(change, flags, cause, frames, command, tmp_path):
    frame = {**json.loads((frames / "000000.json").read_text()), **change}
    (tmp_path / "0.json").write_text(json.dumps({k: x for k, x in frame.items() if x is not None}))
    status, said = command("fuse", tmp_path, "--out", tmp_path / "map.geojson", *flags)
    assert status == 1 and cause in said


@pytest.mark.parametrize("name", ["divider", "ped_crossing"])
def test_lines_of_no_length_or_area_are_no_fault(name, tmp_path):
    lines = [[[1, 1], [1, 1]], [[0, 0], [0.2, 0], [0, 0]], [[0, 5], [0.1, 5], [0.1, 5.01], [0, 5]]]
    vectors = [{"cls_name": name, "pts": x, "confidence_level": 1} for x in lines]
    frame = {"vectors": vectors, "pose": np.eye(4).tolist(), "range": [-9, -9, 9, 9]}
    (tmp_path / "0.json").write_text(json.dumps(frame))
    assert fuse(Drive(tmp_path, Projection()), 0.3, 1) == {name: []}
