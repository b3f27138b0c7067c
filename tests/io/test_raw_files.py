import functools
import warnings

import numpy as np
import pytest
from benchmarks.workloads import WORKLOADS

from bin_layouts import layouts, real_clouds
from mmvoxel import PointLayoutWarning, read_points
from mmvoxel.io.points import read_like
from mmvoxel.io.points.raw import KnownLayout
from support import DATA

pytestmark = pytest.mark.filterwarnings("error::mmvoxel.PointLayoutWarning")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("width", [3, 4, 5, 6, 9])
def test_the_layout_is_told_from_the_values(tmp_path, dtype, width):
    rng = np.random.default_rng(width)
    points = WORKLOADS["second"].recording.simulate().numpy()[:9000]
    points = np.hstack([points, rng.random((9000, 5)) * [1, 32, 0.01, 900, 5]])[:, :width]
    for order in (slice(None), rng.permutation(9000)):
        points[order].astype(dtype).tofile(tmp_path / "cloud.bin")
        found = read_points(tmp_path / "cloud.bin")
        np.testing.assert_array_equal(found, points[order].astype(dtype).astype(np.float32))


def test_seven_points_of_four_columns_read_as_five(tmp_path):
    np.random.default_rng(0).random((7, 4), np.float32).tofile(tmp_path / "seven.bin")
    with pytest.raises(ValueError, match=r"seven\.bin: .*5 columns.*--load-dim 4"):
        read_points(tmp_path / "seven.bin", load_dim=5)
    assert read_points(tmp_path / "seven.bin", load_dim=4).shape == (7, 4)


@pytest.mark.needs("data")
def test_a_wrong_width_that_divides_the_file_is_a_warning(tmp_path):
    np.fromfile(DATA / "kitti/000000.bin", np.float32, 115_380 * 4).tofile(tmp_path / "cut.bin")
    with pytest.warns(PointLayoutWarning, match=r"cut\.bin .*--load-dim 4"):
        assert read_points(tmp_path / "cut.bin", load_dim=5).shape == (92_304, 5)


def test_a_truncated_file_says_where_it_ends(tmp_path):
    points = WORKLOADS["second"].recording.simulate().numpy()[:1000]
    (tmp_path / "cut.bin").write_bytes(points.tobytes()[:-6])
    with pytest.raises(ValueError, match=r"middle of point 1,000 .* truncated"):
        read_points(tmp_path / "cut.bin")


@pytest.mark.needs("data")
@pytest.mark.parametrize(
    "name, dtype, width",
    [
        ("nuscenes/ten_sweeps.float16.bin", "float16", 5),
        ("nuscenes/one_sweep.pcd.bin", "float32", 5),
        ("kitti/000000.bin", "float32", 4),
        ("kitti/000008.bin", "float32", 4),
    ],
)
def test_real_files_need_no_options(name, dtype, width):
    expected = np.fromfile(DATA / name, dtype).reshape(-1, width)
    np.testing.assert_array_equal(read_points(DATA / name), expected)


def _outcome(path, held, read=read_points, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = read(path, **options)
        except ValueError:
            return "refused"
    if caught:
        return "warned"
    return "right" if found.shape == held.shape and np.allclose(found, held) else "misread"


@pytest.mark.needs("data")
@pytest.mark.any_stack
@pytest.mark.slow
def test_no_layout_of_real_clouds_is_misread_in_silence(tmp_path):
    path, of_plain_files = tmp_path / "cloud.bin", []
    for about, records, held in layouts(0, real_clouds()):
        records.tofile(path)
        outcome, kinds = _outcome(path, held), {kind for _, kind in records.dtype.descr}
        assert outcome != "misread", about
        assert _outcome(path, held, dtype=records.dtype, columns=range(held.shape[1])) == "right", (
            about
        )
        if len(kinds) == 1:
            given = {"load_dim": held.shape[1]}
            assert _outcome(path, held, **given) != "misread", about
            assert _outcome(path, held, **given, dtype=min(kinds)) == "right", about
            of_plain_files += [outcome] * ("f" in min(kinds) and held.shape[1] <= 16)
    assert of_plain_files.count("right") > 0.95 * len(of_plain_files)


@pytest.mark.needs("data")
@pytest.mark.any_stack
@pytest.mark.slow
@pytest.mark.parametrize(
    "name, width", [("nuscenes/one_sweep.pcd.bin", 5), ("kitti/000000.bin", 4)]
)
def test_a_dataset_that_knows_its_layout_still_notices_a_file_with_another(tmp_path, name, width):
    path, options = tmp_path / "cloud.bin", {"load_dim": width, "dtype": "float32"}
    for about, records, held in layouts(1, real_clouds()):
        whole = len(records) // 20 * 20  # so that the width divides it
        path.write_bytes(records[:whole].tobytes())
        known = KnownLayout()
        read_like(known, DATA / name, **options)
        found = _outcome(path, held, functools.partial(read_like, known), **options)
        assert found == _outcome(path, held, **options), about


@pytest.mark.needs("data")
def test_files_like_the_first_are_not_examined_again(monkeypatch):
    known, options = KnownLayout(), {"load_dim": 4, "dtype": "float32"}
    expected = read_like(known, DATA / "kitti/000000.bin", **options)
    monkeypatch.delattr("mmvoxel.io.points.raw._settle")
    assert np.array_equal(read_like(known, DATA / "kitti/000000.bin", **options), expected)


@pytest.mark.needs("data")
def test_an_argoverse_sweep_saved_as_float64(tmp_path):
    points = real_clouds()[4]
    points.tofile(tmp_path / "sweep.bin")
    for options in ({}, {"load_dim": 4}, {"load_dim": 4, "dtype": "float64"}):
        np.testing.assert_array_equal(read_points(tmp_path / "sweep.bin", **options), points)
    with pytest.warns(PointLayoutWarning, match="--load-dim 4 --dtype float64"):
        read_points(tmp_path / "sweep.bin", load_dim=8, dtype="float32")


@pytest.mark.parametrize("count", [3000, 3001])
def test_records_of_26_bytes(tmp_path, count):
    points = WORKLOADS["second"].recording.simulate().numpy()[:count]
    records, path = np.zeros(count, "4f4,u4,3u2"), tmp_path / "cloud.bin"
    records["f0"], records["f1"], records["f2"] = points, np.arange(count) * 977, 7
    records.tofile(path)
    for options in ({}, {"load_dim": 4}):
        with pytest.raises(
            (ValueError, PointLayoutWarning), match=r"repeat every 26.*--dtype 4f4,u4,3u2"
        ):
            read_points(path, **options)
    found = read_points(path, dtype="4f4,u4,3u2")
    np.testing.assert_array_equal(found[:, :5], np.column_stack([points, records["f1"]]))
    named = [["x", "f4"], ["y", "f4"], ["z", "f4"], ["i", "f4"], ["rest", "V10"]]
    np.testing.assert_array_equal(read_points(path, dtype=named), points)
    for options, cause in [
        ({"dtype": "4f4,u4,3u2", "load_dim": 4}, "dtype has 8 columns"),
        ({"dtype": "4f4,u4,u2,u1"}, "records of 23 bytes"),
        ({"dtype": "3f4,O"}, "a record of numpy's types"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read_points(path, **options)


@pytest.mark.needs("data")
@pytest.mark.any_stack
def test_rings_that_come_in_turn_do_not_make_a_wider_point(tmp_path):
    rng, path, outcomes = np.random.default_rng(0), tmp_path / "cloud.bin", []
    for cloud in real_clouds() * 25:
        count, width = rng.choice([20, 200, 1024, 16_000]), rng.choice([3, 4, 5])
        start = rng.integers(len(cloud) - count)
        held = np.column_stack([cloud[start : start + count], np.arange(count) % 32])[:, :width]
        held.astype("f4").tofile(path)
        outcomes.append(_outcome(path, held))
    assert "misread" not in outcomes and outcomes.count("right") > 0.9 * len(outcomes)
