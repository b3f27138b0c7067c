"""Decoding ROS's clouds and images."""

import numpy as np
import pytest

from bag_files import PIXELS, BagWriter
from mmvoxel.io.bags.messages import cloud_records, image_file

pytestmark = pytest.mark.needs("rosbags")


def test_a_cloud_in_any_layout():
    bag, random = BagWriter("ros2", None), np.random.default_rng(0)
    for _ in range(40):
        order, names = random.choice([*"<>"]), random.permutation([*"xyz", "intensity", "rgb"])
        kinds = {x: random.choice(["f4", "f8", "i2", "u1", "u4"]) for x in names}
        formats = [np.dtype(order + kinds[x]) if x != "rgb" else np.dtype(("u1", 3)) for x in names]
        formats[list(names).index("x")] = np.dtype(order + "f4")
        ends = np.cumsum([each.itemsize + random.integers(4) for each in formats])
        layout = dict(names=names, formats=formats, offsets=[0, *ends[:-1]], itemsize=ends[-1])
        points = np.zeros(12, np.dtype(layout))
        for name in names:
            points[name] = random.integers(200, size=points[name].shape)
        found = cloud_records(
            bag.cloud_message(0, "", points, random.choice([1, 3]), random.integers(5))
        )
        assert all(np.array_equal(found[x], points[x]) for x in (*"xyz", "intensity"))
        assert np.array_equal(found["rgb_2"], points["rgb"][:, 2])
    message = bag.cloud_message(0, "", points)
    message.data = message.data[:-9]
    with pytest.raises(ValueError, match="too few for 12 x 1"):
        cloud_records(message)
    message.width, message.fields = 0, []
    assert cloud_records(message).shape == (0,)


@pytest.mark.parametrize(
    "count, fields", [(64, "x y z intensity"), (3, "x y z intensity"), (64, "z")]
)
def test_a_field_whose_count_is_the_number_of_points_has_one_value(count, fields):
    layout = dict(
        names=[*"xyz", "intensity"], formats=["f4"] * 4, offsets=[0, 4, 8, 16], itemsize=32
    )
    points = np.zeros(count, np.dtype(layout))
    points["z"], points["intensity"] = 2, np.arange(count)
    message = BagWriter("ros1", None).cloud_message(0, "", points)
    for field in (each for each in message.fields if each.name in fields.split()):
        field.count = count
    found = cloud_records(message)
    assert found.dtype.names == points.dtype.names and found.tolist() == points.tolist()


MOSAIC = np.tile(np.uint8([[200, 120], [120, 40]]), (12, 16))
ENCODINGS = {
    "rgb8": PIXELS,
    "bgr8": PIXELS[..., ::-1],
    "8UC3": PIXELS[..., ::-1],
    "bgra8": np.dstack([PIXELS[..., ::-1], PIXELS[..., :1]]),
    "rgb16": (PIXELS * np.uint16(256) + 7).astype(">u2"),
    "bayer_rggb8": MOSAIC,
    "bayer_grbg8": MOSAIC[:, ::-1],
    "yuv422": np.tile(np.uint8([[81, 132], [169, 132]]), (24, 16, 1)),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_raw_image_in_any_encoding(encoding):
    import cv2

    pixels = np.ascontiguousarray(ENCODINGS[encoding])
    _, content = image_file(BagWriter("ros1", None).image_message(0, "", pixels, encoding, 6))
    found = cv2.imdecode(np.frombuffer(content, "u1"), cv2.IMREAD_COLOR)[..., ::-1]
    np.testing.assert_allclose(found * 1.0, PIXELS, atol=2 * (encoding == "yuv422"))
