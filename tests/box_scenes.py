"""Frames with cars on a flat road, and their labels as each tool saves them."""

import json

import numpy as np
from scipy.spatial.transform import Rotation

from mmvoxel.io.geometry import make_pose

GROUND = -1.8
BOXES = np.array(
    [
        [10, 4, GROUND + 0.8, 4.4, 1.8, 1.6, 0.6],
        [-8, 6, GROUND + 0.7, 4.0, 1.7, 1.4, -2.2],
        [3, -9, GROUND + 1.5, 8.0, 2.5, 3.0, np.pi],
        [-6, -5, GROUND + 0.75, 4.2, 1.9, 1.5, 1.1],
    ]
)
NAMES = ["Car", "Car", "Bus", "Car"]
LIDAR_TO_CAMERA = make_pose([[0, -1, 0], [0, 0, -1], [1, 0, 0]], [0.1, -0.08, -0.27])
# KITTI splits that matrix in two.
RECTIFYING = make_pose(Rotation.from_rotvec([0.02, -0.03, 0.01]).as_matrix(), np.zeros(3))
CORNERS = np.array([(*xy, z) for z in (-1, 1) for xy in [(-1, -1), (-1, 1), (1, 1), (1, -1)]]) / 2


def _placed(offsets, box):
    return Rotation.from_euler("z", box[6]).apply(offsets * box[3:6]) + box[:3]


def cloud(boxes=BOXES):
    rng = np.random.default_rng(0)
    parts = [np.column_stack([rng.uniform(-18, 18, (4000, 2)), np.full(4000, GROUND)])]
    for box in boxes:
        offsets = rng.uniform(-1, 1, (150, 3))
        offsets[:, :2] /= np.abs(offsets[:, :2]).max(1)[:, None]  # onto the sides
        parts.append(_placed(0.49 * offsets, box))
    return np.pad(np.concatenate(parts), [(0, 0), (0, 1)], constant_values=9).astype(np.float32)


def _xyz(values, keys="xyz"):
    return dict(zip(keys, map(float, values)))


def sustech(name, box, angles=None):
    rotation = _xyz([0, 0, box[6]] if angles is None else angles)
    psr = {"position": _xyz(box[:3]), "scale": _xyz(box[3:6]), "rotation": rotation}
    return {"obj_id": "7", "obj_type": name, "psr": psr}


def centroid(name, box, angles):
    sizes = _xyz(box[3:6], ["length", "width", "height"])
    return {"name": name, "centroid": _xyz(box[:3]), "dimensions": sizes, "rotations": _xyz(angles)}


def _kitti(name, box, angle, in_image="0 0 0 0", to_camera=True):
    place = LIDAR_TO_CAMERA[:3] @ [*box[:2], box[2] - box[5] / 2, 1] if to_camera else box[:3]
    return " ".join(map(str, [name, 0, 0, 0, in_image, *box[5:2:-1], *place, angle]))


# By labelCloud's names for its own.
WRITERS = {
    "openpcdet": lambda name, box: " ".join(map(str, [*box, name])),
    "sustech": sustech,
    "kitti_benchmark": lambda name, box: _kitti(name, box, -box[6] - np.pi / 2, "5 5 90 60"),
    "centroid_abs": lambda name, box: centroid(name, box, [0, 0, np.degrees(box[6]) % 360]),
    "centroid_rel": lambda name, box: centroid(name, box, [0, 0, box[6]]),
    "vertices": lambda name, box: {"name": name, "vertices": _placed(CORNERS, box).tolist()},
    "kitti": lambda name, box: _kitti(name, box, np.pi / 2 - box[6]),
    "kitti_untransformed": lambda name, box: _kitti(name, box, box[6], to_camera=False),
}
_FOLDERS = {
    "openpcdet": ("points", "labels"),
    "sustech": ("lidar", "label"),
    "kitti_benchmark": ("velodyne", "label_2"),
}


def _write_calibration(path):
    rest = np.linalg.inv(RECTIFYING) @ LIDAR_TO_CAMERA
    matrices = {"R0_rect": RECTIFYING[:3, :3], "Tr_velo_to_cam": rest[:3]}
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{k}: {' '.join(map(str, x.ravel()))}\n" for k, x in matrices.items()))


def write_labelled(root, kind="openpcdet", boxes=BOXES, frames="ab", points=None):
    clouds, labels = (root / x for x in _FOLDERS.get(kind, ("pointclouds", "labels")))
    clouds.mkdir(parents=True, exist_ok=True)
    labels.mkdir(exist_ok=True)
    rows = list(map(WRITERS[kind], NAMES, boxes))
    if kind == "kitti_benchmark":
        rows.append("DontCare -1 -1 -10 5 5 9 9 -1 -1 -1 -1000 -1000 -1000 -10")
    if kind not in _FOLDERS:
        (labels / "_classes.json").write_text(json.dumps({"classes": [], "format": kind}))
    for frame in frames:
        np.save(clouds / f"{frame}.npy", cloud() if points is None else points)
        if kind == "openpcdet" or "kitti" in kind:
            (labels / f"{frame}.txt").write_text("".join(f"{row}\n" for row in rows))
        else:
            document = rows if kind == "sustech" else {"filename": frame, "objects": rows}
            (labels / f"{frame}.json").write_text(json.dumps(document, indent=1))
        if kind in ("kitti", "kitti_benchmark"):
            _write_calibration(root / f"calib/{frame}.txt")
    return root
