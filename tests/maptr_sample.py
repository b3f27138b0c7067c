"""The real nuScenes sample as MapTR's converter would list it, and weights in MapTR's layout."""

import json
import math
import pickle
import zlib

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from support import DATA

LINES = {
    "divider": [np.array([[1.5, -20], [1.5, 25]])],
    "boundary": [np.array([[-7, -25], [-7, 25.0]])],
}
_CONSTANTS = {
    "num_batches_tracked": 0,
    ".dx": [0.15, 0.15, 20],
    ".bx": [-14.925, -29.925, 0],
    ".nx": [200, 400, 1],
    "code_weights": [1.0] * 4,
    "pos_weight": [1.0],
}


def calibration():
    return json.loads((DATA / "nuscenes/cameras/calibration.json").read_text())


def _made_up(key, shape):
    for ending, value in _CONSTANTS.items():
        if key.endswith(ending):
            return torch.tensor(value)
    u = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape)
    if key.endswith("running_var"):
        u = (1 + u / 2) * (1e6 if key.endswith("depth_net.bn.running_var") else 1)
    elif len(shape) == 1:
        u = 1 + u / 2 if key.endswith("weight") else u / 10
    elif "embedding" not in key:
        u *= math.sqrt(3 / math.prod(shape[:-1] if len(shape) == 5 else shape[1:]))
        u *= 0.3 if "reg_branches" in key else 3 if "encoder.downsample" in key else 1
    return torch.from_numpy(u).float()


def made_up_weights(with_lidar):
    lines = (x.split(" ", 1) for x in (DATA / "expected/maptrv2_keys.txt").read_text().splitlines())
    return {
        key: _made_up(key, json.loads(shape))
        for key, shape in lines
        if with_lidar or not ("lidar_modal_extractor" in key or "fuser" in key)
    }


def _as_quaternion(name, matrix):
    matrix = np.array(matrix)
    turn = np.roll(Rotation.from_matrix(matrix[:3, :3]).as_quat(), 1)
    return {f"{name}_rotation": turn.tolist(), f"{name}_translation": matrix[:3, 3].tolist()}


def _to_lidar(matrix):
    return {"sensor2lidar_rotation": matrix[:3, :3], "sensor2lidar_translation": matrix[:3, 3]}


def write_infos(root):
    """The polylines are made up. The cloud is also its own earlier sweep."""

    def linked(channel, source):
        (root / f"samples/{channel}").mkdir(parents=True)
        (root / f"samples/{channel}/{source.name}").symlink_to(source)
        return f"./data/nuscenes/samples/{channel}/{source.name}"

    rig, moved = calibration(), np.eye(4)
    cloud, time = linked("LIDAR_TOP", DATA / "nuscenes/one_sweep.pcd.bin"), rig["timestamp_us"]
    moved[1, 3] = -0.4
    info = {
        "token": "sample",
        "lidar_path": cloud,
        "timestamp": time,
        **_as_quaternion("lidar2ego", rig["lidar_to_ego"]),
        **_as_quaternion("ego2global", rig["ego_to_world"]),
        "sweeps": [{"data_path": cloud, "timestamp": time - 50_000, **_to_lidar(moved)}],
        "annotation": LINES,
        "cams": {
            name: {
                "data_path": linked(name, DATA / "nuscenes/cameras" / camera["image"]),
                "cam_intrinsic": np.array(camera["intrinsics"]),
                **_as_quaternion("sensor2ego", camera["camera_to_ego"]),
                **_to_lidar(np.linalg.inv(camera["lidar_to_camera"])),
            }
            for name, camera in rig["cameras"].items()
        },
    }
    for split in ("train", "val"):
        (root / f"nuscenes_map_infos_temporal_{split}.pkl").write_bytes(
            pickle.dumps({"infos": [info]})
        )
