import json
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from mmvoxel.data.dataset import MapDataset, collate
from mmvoxel.data.index import Index, Sample, Sweep, write_index
from mmvoxel.data.polylines import clip, clockwise
from mmvoxel.ops import EmptySampleWarning

BOX = [-10, -10, -2, 10, 10, 2]
RING = [[1, 1, 0], [4, 1, 0], [4, 3, 0], [1, 1, 0]]
# Written out, and not made by the writer: every later release must read exactly this.
VERSION_1 = """\
{"format": "mmvoxel-index", "version": 1, "source": "custom", "root": ".", \
"classes": ["kerb", "zebra"], "map_range": [-10, -10, 10, 10], "reader": {"load_dim": 4}}
{"token":"a","points":"now.bin","timestamp":1100000000,"pose":[[0,-1,0,5],[1,0,0,0],[0,0,1,0]],\
"sweeps":[{"points":"before.bin","timestamp":1000000000,"pose":[[1,0,0,0],[0,1,0,0],[0,0,1,0]]}],\
"polylines":{"zebra":[[[1,1,0],[4,1,0],[4,3,0],[1,1,0]]]}}
"""


@pytest.fixture
def root(tmp_path):
    (tmp_path / "val.jsonl").write_text(VERSION_1)
    np.float32([[*corner, 50] for corner in RING[:3]]).tofile(tmp_path / "now.bin")
    np.float32([[7, 1, 0, 100], [0.5, 0.5, 0, 1]]).tofile(tmp_path / "before.bin")
    return tmp_path


def dataset(root, **options):
    return MapDataset(
        root, "val.jsonl", **{"point_cloud_range": BOX, "classes": ["zebra"], **options}
    )


def test_version_1_opens_and_earlier_sweeps_move_into_the_frame(root):
    item = dataset(root, sweeps=3, remove_close=1, intensity_scale=0.01)[0]
    expected = [[*corner, 0.5, 0] for corner in RING[:3]] + [[1, -2, 0, 1, 0.1]]
    np.testing.assert_allclose(item["points"], expected, atol=1e-6)
    assert (item["token"], item["polylines"].lines[0].tolist()) == ("a", RING[::-1])


def test_augmentation_moves_points_and_polylines_together_and_keeps_a_rings_direction(root):
    augment = dict(flip_x=0.5, flip_y=0.5, rotate=(-3, 3), scale=(0.8, 1.2))
    items = [dataset(root, augment=augment)[0] for _ in range(12)]
    for item in items:
        ring, points = item["polylines"].lines[0], item["points"][:, :3].numpy()
        np.testing.assert_allclose(np.sort(ring[:3], 0), np.sort(points, 0), atol=1e-5)
        assert np.linalg.det(ring[1:3, :2] - ring[0, :2]) < 0 and (ring[0] == ring[-1]).all()
    assert len({float(item["points"][0, 0]) for item in items}) == 12


def _with_ring(root, ring, source="custom", name="zebra"):
    text = VERSION_1.replace(json.dumps(RING).replace(" ", ""), json.dumps(ring))
    (root / "val.jsonl").write_text(text.replace("custom", source).replace("zebra", name))


@pytest.mark.parametrize(
    "source, name, is_turned",
    [("custom", "zebra", True), ("av2", "zebra", False), ("custom", "centerline", False)],
)
def test_a_ring_of_a_users_is_one_target_whichever_way_it_was_drawn(root, source, name, is_turned):
    for drawn in (RING, RING[::-1]):
        _with_ring(root, drawn, source, name)
        (line,) = dataset(root, classes=[name])[0]["polylines"].lines
        assert line.tolist() == (RING[::-1] if is_turned else drawn)


@pytest.mark.parametrize("name", ["ped_crossing", "kerb"])
def test_a_crossing_at_the_edge_stays_closed_under_augmentation(root, name):
    _with_ring(root, [[7, 5, 1], [7, 9, 1], [10, 9, 1], [10, 5, 1], [7, 5, 1]], "nuscenes", name)
    data = dataset(root, classes=[name], augment=dict(rotate=(-0.1, 0.1), scale=(0.95, 1.05)))
    lines = [line for _ in range(40) for line in data[0]["polylines"].lines]
    assert all((line[0] == line[-1]).all() for line in lines) == (name == "ped_crossing")
    for line in lines:
        assert (clockwise(line) == line).all() and np.abs(line[:, :2]).max() <= 10.25
        assert (np.abs(line[:, 2] - 1) <= 0.05).all()


def test_a_flip_stays_within_a_range_that_lies_to_one_side(root):
    options = dict(point_cloud_range=[0, -10, -2, 10, 10, 2], augment=dict(flip_x=1, flip_y=1))
    item = dataset(root, **options)[0]
    assert item["points"][:, :2].tolist() == [[9, -1], [6, -1], [6, -3]]
    assert sorted(item["polylines"].lines[0][:3, :2].tolist()) == [[6, -3], [6, -1], [9, -1]]


def test_a_validation_sample_is_the_same_under_any_seed(root):
    clouds = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        np.random.seed(seed)
        clouds.append(dataset(root, sweeps=9)[0]["points"])
    assert torch.equal(*clouds)


def test_spawned_workers_get_a_small_copy(root):
    header, line = VERSION_1.splitlines(keepends=True)
    (root / "val.jsonl").write_text(header + line * 3000)
    data = dataset(root, load_interval=1000)
    assert len(pickle.dumps(data)) < 20 * 3000
    loader = DataLoader(data, num_workers=2, multiprocessing_context="spawn", collate_fn=collate)
    assert [batch[0]["position"] for batch in loader] == [0, 1, 2]


def test_an_empty_frame_is_a_warning_that_names_its_file(root):
    (root / "now.bin").write_bytes(b"")
    with pytest.warns(EmptySampleWarning, match=r"now\.bin has no point in range"):
        assert dataset(root)[0]["points"].shape == (0, 5)


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ('"version": 1', '"version": 3', "line 1: the index has version 3"),
        ('{"zebra"', '{"zebra" "', "line 2: not valid JSON at column"),
        ('{"zebra"', '{"lane"', "line 2: the class 'lane' is unknown"),
        ('"token":"a",', "", "line 2: 'token' is missing"),
        ("[4,3,0]", "[4,NaN,0]", "line 2: the zebra .* finite"),
        ("[0,-1,0,5],", "", "line 2: the pose"),
    ],
)
def test_a_bad_line_is_named(root, old, new, cause):
    (root / "val.jsonl").write_text(VERSION_1.replace(old, new))
    with pytest.raises(ValueError, match=rf"val\.jsonl, {cause}"):
        dataset(root)[0]


def test_any_wrong_value_in_a_line_gets_a_value_error(root):
    records = [json.loads(line) for line in VERSION_1.splitlines()]
    refused = 0
    for at, record in enumerate(records):
        for key in record:
            for value in (None, 3, "x", [], [[]], [None], {"a": 1}, [{"points": 1}]):
                lines = [*records[:at], {**record, key: value}, *records[at + 1 :]]
                (root / "val.jsonl").write_text("\n".join(map(json.dumps, lines)))
                try:
                    Index(root / "val.jsonl")[0]
                except ValueError as error:
                    assert "val.jsonl, line" in str(error)
                    refused += 1
    assert refused > 70


def test_a_config_that_does_not_fit_the_index_is_refused(root):
    with pytest.raises(ValueError, match=r"no class 'lane'; .*'kerb', 'zebra'"):
        dataset(root, classes=["lane"])
    with pytest.raises(ValueError, match="reaches past the polylines"):
        dataset(root, point_cloud_range=[-10, -10, -2, 30, 10, 2])


def test_a_failed_conversion_leaves_the_old_index_and_nothing_else(root):
    def samples():
        yield Sample("new", Sweep("now.bin"), {})
        raise KeyboardInterrupt

    before = sorted(root.iterdir())
    with pytest.raises(KeyboardInterrupt):
        write_index(
            root / "val.jsonl", samples(), source="x", root=root, classes=[], map_range=None
        )
    assert ((root / "val.jsonl").read_text(), sorted(root.iterdir())) == (VERSION_1, before)


def test_clipping_keeps_the_length_that_shapely_keeps():
    from shapely.geometry import LineString, box

    rng = np.random.default_rng(0)
    for _ in range(100):
        line = np.vstack([rng.uniform(-9, 9, (rng.integers(1, 6), 2)), [9, 9]])
        pieces = clip(line, np.array([-5, -3]), np.array([4, 6]))
        expected = LineString(line).intersection(box(-5, -3, 4, 6)).length
        assert sum(LineString(piece).length for piece in pieces) == pytest.approx(expected)
