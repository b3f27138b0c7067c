"""A user's folder with two cameras of different sizes, each of which sees one white spot."""

import json

import numpy as np
from PIL import Image, ImageDraw

BOX = [-16, -8, -3, 16, 8, 3]
FRAMES = ("1", "2", "10")
SPOTS = {"front": (10.0, 3.5, -1.5), "back": (-8.0, -1.0, -1.5)}
RIG = {
    "front": {
        "intrinsics": [[200, 0, 160], [0, 200, 90], [0, 0, 1]],
        "size": [320, 180],
        "camera_to_lidar": [[0, 0, 1, 1], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]],
    },
    "back": {
        "intrinsics": [[100, 0, 64], [0, 100, 64], [0, 0, 1]],
        "size": [128, 128],
        "lidar_to_camera": [[0, 1, 0, 0], [0, 0, -1, 0], [-1, 0, 0, -1], [0, 0, 0, 1]],
    },
}
# Each spot in its camera's frame: x right, y down, z ahead.
SEEN = {"front": (-3.5, 1.5, 9), "back": (-1, 1.5, 7)}


def _pixel(camera, x, y, z):
    x, y = x / z, y / z
    radius, k1 = np.hypot(x, y), camera.get("distortion", [0])[0]
    bent = np.arctan(radius) if camera.get("lens") == "fisheye" else radius
    factor = bent * (1 + k1 * bent**2) / radius
    return (np.array(camera["intrinsics"]) @ [x * factor, y * factor, 1])[:2]


def write_folder(root, with_lidar=True, **front):
    rig = {**RIG, "front": {**RIG["front"], **front}}
    for folder in ("polylines", "images/front", "images/back", *["points"] * with_lidar):
        (root / folder).mkdir(parents=True)
    (root / "cameras.json").write_text(json.dumps(rig))
    for frame in FRAMES:
        (root / f"polylines/{frame}.json").write_text('{"kerb": [[[4, 3.5], [14, 3.5]]]}')
        if with_lidar:
            np.save(root / f"points/{frame}.npy", np.array(list(SPOTS.values())))
        for name, camera in rig.items():
            image, (u, v) = (
                Image.new("RGB", tuple(camera["size"])),
                _pixel(camera, *SEEN[name]).round(),
            )
            ImageDraw.Draw(image).rectangle((u - 2, v - 2, u + 2, v + 2), "white")
            image.save(root / f"images/{name}/{frame}.png")
    return root


def dataset_of(root, **options):
    from mmvoxel import MapDataset
    from mmvoxel.data.datasets import custom

    custom.convert(root, root / "out", val_share=0, workers=1)
    options.setdefault("images", dict(size=(96, 160)))
    return MapDataset(root / "out", "train.jsonl", BOX, ["kerb"], **options)
