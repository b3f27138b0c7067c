"""A small dataset in KITTI's layout: real sweeps, with a made-up camera and made-up boxes."""

import numpy as np
from PIL import Image

import kitti_scene
from mmvoxel.other_packages import package_folder
from support import DATA, python

SWEEPS = ("000000.bin", "000008.bin")
SPLITS = {"train": (0, 1), "val": (2, 3, 4), "test": (0,)}
CAMERA = "720 0 620 0 0 720 185 0 0 0 1 0"
CALIBRATION = {
    **{f"P{number}": CAMERA for number in range(4)},
    "R0_rect": "1 0 0 0 1 0 0 0 1",
    "Tr_velo_to_cam": "0 -1 0 0 0 0 -1 0 1 0 0 0",
    "Tr_imu_to_velo": "1 0 0 0 0 1 0 0 0 0 1 0",
}
# Height, width and length, then the bottom's middle in the camera's frame. Each holds some ground.
BOXES = {
    "Car": (1.6, 1.7, 4.0, 0, 1.9, 12),
    "Pedestrian": (1.8, 0.8, 0.8, -2, 1.9, 8),
    "Cyclist": (1.8, 0.8, 1.8, 2, 1.9, 8),
}
# The converter rests for 5 s before it rewrites each of its files.
_WITHOUT_RESTS = "import time, mmvoxel.cli.main as cli; time.sleep = lambda _: None; cli.main()"


def _made_up_frame(number):
    points = np.fromfile(DATA / "kitti" / SWEEPS[number % 2], np.float32).reshape(-1, 4)
    some = points[number // 2 :: 3]  # without numba, augmenting takes time for every point
    return some, [(name, *box, 0.3) for name, box in BOXES.items()]


def _write_frame(folder, number, points, boxes):
    def path(kind, suffix):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        return folder / kind / f"{number:06d}.{suffix}"

    points.tofile(path("velodyne", "bin"))
    Image.new("RGB", (1242, 375)).save(path("image_2", "png"))
    path("calib", "txt").write_text("".join(f"{k}: {v}\n" for k, v in CALIBRATION.items()))
    path("planes", "txt").write_text("# Plane\nWidth 4\nHeight 1\n0 -1 0 1.7\n")
    rows = [f"{name} 0 0 0 500 100 700 250 {' '.join(map(str, box))}\n" for name, *box in boxes]
    path("label_2", "txt").write_text("".join(rows))


def build(root, frame=_made_up_frame, splits=SPLITS):
    """mmdet3d's own converter makes the info files and the database of objects."""
    (root / "ImageSets").mkdir(parents=True)
    for split, numbers in splits.items():
        (root / f"ImageSets/{split}.txt").write_text("".join(f"{each:06d}\n" for each in numbers))
        for number in numbers:
            _write_frame(
                root / ("testing" if split == "test" else "training"), number, *frame(number)
            )
    scripts = package_folder("mmdet3d") / ".mim"
    flags = ("--root-path", root, "--out-dir", root, "--extra-tag", "kitti", "--with-plane")
    run = "-c", _WITHOUT_RESTS, "run", "--replace", "mmcv"
    python(*run, scripts / "tools/create_data.py", "kitti", *flags, paths=[scripts], cwd=root)
    return root


def build_labelled(root):
    """Of frame 000008 alone, with its true cars."""
    cars = kitti_scene.cars().tolist()
    boxes = [("Car", h, w, n, -y, -z, x, -yaw - np.pi / 2) for x, y, z, n, w, h, yaw in cars]
    return build(root, lambda _: (kitti_scene.cloud(), boxes), dict(train=[0], val=[1], test=[0]))
