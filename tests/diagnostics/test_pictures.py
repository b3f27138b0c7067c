import numpy as np
import pytest
from PIL import Image

from mmvoxel.data.polylines import Polylines

pytestmark = pytest.mark.needs("cv2")
BOX, ORANGE, CRIMSON = [-20, -10, -1, 20, 10, 1], (230, 159, 0), (220, 20, 60)


def _drawn(path, points, lines=(), scores=(), box=BOX, **options):
    from mmvoxel.diagnostics.pictures import draw_scene

    found = Polylines([np.array(x, float) for x in lines], np.zeros(len(lines), int), scores)
    draw_scene(path, np.reshape(points, (-1, 4)), box, ["kerb"], None, found, 0.5, **options)
    return np.asarray(Image.open(path)).astype(int)


def _metres(picture, changed):
    """Where the changed pixels are, by the outline of the range."""
    is_outline = np.abs(picture - CRIMSON).max(2) < 60
    rows, columns = (np.flatnonzero(is_outline.sum(axis) > 200) for axis in (1, 0))
    down, across = np.nonzero(changed)
    return np.interp(across, columns[[0, -1]], [-20, 20]), np.interp(down, rows[[0, -1]], [10, -10])


def test_points_and_lines_lie_at_their_places_and_leave_no_trace_on_the_next_picture(tmp_path):
    path, lines = tmp_path / "a.png", [[[-15, 5], [-5, 5]], [[0, 0], [1, 1]]]
    blank = _drawn(path, [])
    x, y = _metres(blank, (_drawn(path, [12, -7, 0, 1]) != blank).any(2))
    assert np.allclose(x, 12, atol=0.15) and np.allclose(y, -7, atol=0.15) and len(x)
    picture = _drawn(path, [], lines, np.array([0.9, 0.4]))
    x, y = _metres(blank, (picture != blank).any(2) & (picture == ORANGE).all(2))
    assert np.allclose([x.min(), x.max()], [-15, -5], atol=0.2) and np.allclose(y, 5, atol=0.2)
    assert np.array_equal(_drawn(path, []), blank)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e38, 0])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_cloud_gives_a_picture_of_the_usual_size(tmp_path, value):
    points = np.float32([[1, 2, 3, 4], [value] * 4, [-value] * 4])
    for box in (BOX, None):
        picture = _drawn(tmp_path / "a.png", points, box=box, show_all=True, title="$x\udcff")
        assert min(picture.shape[:2]) > 240 and max(picture.shape) < 1200
