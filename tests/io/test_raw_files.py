import numpy as np
import pytest
from benchmarks.workloads import WORKLOADS

from mmvoxel import PointLayoutWarning, read_points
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
