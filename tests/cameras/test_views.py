import json

import numpy as np
import pytest
import torch
from PIL import Image

from mmvoxel import MapDataset
from mmvoxel.data.jitter import Jitter
from mmvoxel.data.views import MEAN_COLOUR, MissingImageWarning, project
from mmvoxel.io.images import read_image
from rigs import BOX, FRAMES, RIG, SEEN, dataset_of, write_folder

pytestmark = pytest.mark.needs("cv2")


def spot_in(image):
    return (image.amin(0) > 200).nonzero().float().mean(0).flip(0).numpy()


def assert_points_fall_on_their_spots(item):
    views = item["views"]
    for at, (point, (_, _, depth)) in enumerate(zip(item["points"].numpy(), SEEN.values())):
        u, v, found_depth = project(point[None], views.lidar_to_pixel[at])[0]
        np.testing.assert_allclose([u, v], spot_in(views.images[at]), atol=1)
        assert found_depth == pytest.approx(depth, abs=1e-4)
        lifted = views.pixel_to_lidar[at] @ [u * depth, v * depth, depth, 1]
        np.testing.assert_allclose(lifted[:3], point[:3], atol=1e-4)


@pytest.mark.parametrize(
    "lens",
    [{}, dict(distortion=[-0.4, 0, 0, 0, 0]), dict(lens="fisheye", distortion=[-0.1, 0, 0, 0])],
    ids=["plain", "barrel", "fisheye"],
)
def test_points_fall_on_what_the_cameras_saw(tmp_path, lens):
    assert_points_fall_on_their_spots(dataset_of(write_folder(tmp_path, **lens))[0])


def test_augmenting_moves_the_cameras_with_the_points(tmp_path):
    augment = dict(flip_x=1, rotate=(0.3, 0.6), scale=(1.1, 1.2))
    dataset = dataset_of(write_folder(tmp_path), augment=augment)
    moved, dataset.augmentation = dataset[0], None
    assert moved["points"][0, 0] < -5
    assert_points_fall_on_their_spots(moved)
    assert np.array_equal(moved["views"].calibration, dataset[0]["views"].calibration)


def test_a_canvas_is_maptrs_blue_and_the_padding_is_the_mean(tmp_path):
    images = dict(size=(96, 160), scale=0.45, canvas=(200, 320))
    item = dataset_of(write_folder(tmp_path), images=images)[0]
    assert_points_fall_on_their_spots(item)
    back = item["views"].images[1]
    assert back[:, 80, 100].tolist() == [0, 0, 128]
    assert back[:, 95, 100].tolist() == pytest.approx(MEAN_COLOUR)


def test_a_missing_image_keeps_its_place_with_a_warning(tmp_path):
    (write_folder(tmp_path) / "images/front/2.png").unlink()
    dataset = dataset_of(tmp_path)
    (tmp_path / "images/back/1.png").unlink()  # after converting
    with pytest.warns(MissingImageWarning, match="'2' has no image from 'front'"):
        assert dataset[1]["views"].present.tolist() == [False, True]
    with pytest.warns(MissingImageWarning, match=r"back/1\.png"):
        assert dataset[0]["views"].present.tolist() == [True, False]


def test_a_folder_needs_no_lidar(tmp_path):
    (write_folder(tmp_path, with_lidar=False) / "timestamps.txt").write_text("0.1")
    dataset = dataset_of(tmp_path)
    assert tuple(each.token for each in dataset.index) == FRAMES
    assert dataset[0]["points"].shape == (0, 5) and dataset[0]["views"].present.all()


def test_an_images_exif_rotation_is_not_applied(tmp_path):
    path = write_folder(tmp_path) / "images/front/1.png"
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.open(path).save(path.with_suffix(".jpg"), exif=exif, quality=99)
    path.unlink()
    assert_points_fall_on_their_spots(dataset_of(tmp_path)[0])


def _rig_with(**front):
    return json.dumps({**RIG, "front": {**RIG["front"], **front}})


@pytest.mark.parametrize(
    "file, text, cause",
    [
        ("cameras.json", _rig_with(size=[640, 360]), "is 320 x 180, but .* are for 640 x 360"),
        ("cameras.json", _rig_with(size="320x180"), r"'front': 'size' is .*\[width, height\]"),
        ("cameras.json", _rig_with(K=[]), "'front': 'K' is unknown"),
        ("cameras.json", _rig_with(distortion=[1, 2]), "has 4 or 5 or 8"),
        ("cameras.json", _rig_with(distortion="0 0 0 0"), "'distortion' is"),
        ("cameras.json", _rig_with(lens="fisheye"), "a fisheye lens has 4"),
        ("cameras.json", _rig_with(intrinsics=[[9, 0, 0], [0, 9, 0], [4, 4, 1]]), r"\[\[fx, 0, cx"),
        ("cameras.json", _rig_with(lidar_to_camera=[]), "needs either"),
        ("cameras.json", _rig_with(camera_to_lidar=np.diag([1, -1, 1, 1]).tolist()), "mirrors"),
        (
            "cameras.json",
            _rig_with(camera_to_lidar=np.transpose(RIG["front"]["camera_to_lidar"]).tolist()),
            "transposed",
        ),
        ("cameras.json", json.dumps({"front": RIG["front"]}), r"folders \['back', 'front'\]"),
        ("images/back/2.png", "not an image", r"2\.png is damaged"),
        ("images/back/2.jpg", "", "name one frame"),
    ],
    ids=lambda each: each[:24],
)
def test_bad_input_is_named_and_no_index_is_written(tmp_path, file, text, cause):
    (write_folder(tmp_path) / file).write_text(text)
    with pytest.raises(ValueError, match=cause):
        dataset_of(tmp_path)
    assert not (tmp_path / "out").exists()


def test_images_that_match_no_cloud_are_refused(tmp_path):
    for path in list(write_folder(tmp_path).glob("images/back/*")):
        path.rename(path.with_name(f"back_{path.name}"))
    with pytest.raises(ValueError, match=r"name each like its cloud, as in 1\.jpg"):
        dataset_of(tmp_path)


def test_an_image_that_does_not_fit_its_size_is_refused(tmp_path):
    with pytest.raises(ValueError, match="180 high and 320 wide, which does not fit"):
        dataset_of(write_folder(tmp_path), images=dict(size=(96, 160), scale=1))[0]


def test_a_version_1_index_has_no_cameras_whatever_its_fields(tmp_path):
    header = {"format": "mmvoxel-index", "version": 1, "classes": ["kerb"]}
    sample = {"token": "a", "points": "points/1.npy", "cameras": "the user's note"}
    (write_folder(tmp_path) / "old.jsonl").write_text(f"{json.dumps(header)}\n{json.dumps(sample)}")
    assert len(MapDataset(tmp_path, "old.jsonl", BOX, ["kerb"])[0]["points"]) == 2
    with pytest.raises(ValueError, match=r"has no cameras.*create-data"):
        MapDataset(tmp_path, "old.jsonl", BOX, ["kerb"], images=dict(size=(32, 32)))[0]


def _jittered(jitter, image):
    return jitter.apply(torch.from_numpy(image).permute(2, 0, 1)).permute(1, 2, 0).numpy()


def test_jitter_is_opencvs_way_through_hsv_also_below_black():
    import cv2

    rng = np.random.default_rng(0)
    image = (rng.integers(256, size=(20, 20, 3)) // rng.integers(1, 20, (20, 20, 1))).astype("u1")
    for jitter in (Jitter.draw(rng) for _ in range(50)):
        hsv = cv2.cvtColor(np.float32(image + np.float32(jitter.brightness)), cv2.COLOR_RGB2HSV)
        hsv[..., 1] *= jitter.saturation
        hsv[..., 0] = (hsv[..., 0] + jitter.hue) % 360
        expected = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[..., jitter.channels] * jitter.contrast
        np.testing.assert_allclose(_jittered(jitter, image), expected, atol=0.01)


@pytest.mark.filterwarnings("ignore::mmvoxel.data.views.MissingImageWarning")
def test_jittered_images_stay_bytes_and_their_padding_stays_the_mean(tmp_path, monkeypatch):
    (write_folder(tmp_path) / "images/front/1.png").unlink()
    dataset = dataset_of(tmp_path, images=dict(size=(96, 160), scale=0.45, canvas=(200, 320)))
    plain, dataset.jitter = dataset[0]["views"].images, True
    monkeypatch.setattr(Jitter, "draw", lambda rng: Jitter(brightness=10))
    views = dataset[0]["views"]
    assert views.pixels.dtype == torch.uint8
    plain[1, :, :90, :144] += 10
    assert (views.images - plain).abs().max() < 1
    assert views.images[0].equal(plain[0]) and views.images[1, :, 90:].equal(plain[1, :, 90:])


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_gives_opencvs_pixels(tmp_path, mode):
    import cv2

    _save_noise(tmp_path / "a.png")
    Image.open(tmp_path / "a.png").convert(mode).save(tmp_path / "a.jpg")
    expected = cv2.imread(str(tmp_path / "a.jpg"))[..., ::-1]
    assert np.array_equal(read_image(tmp_path / "a.jpg"), expected)


def test_jitter_changes_most_images_and_keeps_grey_grey():
    image, rng = np.uint8([[[200, 90, 40], [99, 99, 99]]]), np.random.default_rng(0)
    found = np.concatenate([_jittered(Jitter.draw(rng), image) for _ in range(400)])
    assert 0 < np.isclose(found, image, atol=0.01).all((1, 2)).mean() < 0.1
    assert np.ptp(found[:, 1], axis=1).max() < 0.01
    assert (99 - 32) * 0.5 <= found[:, 1].min() < 50 and 160 < found[:, 1].max() <= (99 + 32) * 1.5


def _save_noise(path):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(180, 320, 3), dtype="u1")).save(
        path
    )
    return bytearray(path.read_bytes())


@pytest.mark.parametrize(
    "suffix, start, damage",
    [(".jpg", 9000, bytes(4096)), (".bmp", 18, b"\xff\xff\xff\x7f")],
    ids=["jpg", "bmp"],
)
def test_a_damaged_image_is_named(tmp_path, suffix, start, damage):
    (write_folder(tmp_path) / "images/front/1.png").unlink()
    path = tmp_path / f"images/front/1{suffix}"
    content = _save_noise(path)
    path.write_bytes(content[:-2] + bytes(999) + content[-2:])  # as some cameras pad
    dataset = dataset_of(tmp_path)
    content[start : start + len(damage)] = damage
    path.write_bytes(content)
    with pytest.raises(ValueError, match=rf"1\{suffix} is damaged"):
        dataset[0]


def test_12_bits_in_a_16_bit_image_are_named(tmp_path, command):
    Image.fromarray(np.full((180, 320), 4000, "u2")).save(
        write_folder(tmp_path) / "images/front/1.png"
    )
    with pytest.warns(UserWarning, match="use 12 of their 16 bits"):
        dataset_of(tmp_path)
    status, said = command("inspect", tmp_path)
    assert status == 1 and "1.png is nearly black" in said
