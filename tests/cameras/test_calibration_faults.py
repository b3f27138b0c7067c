"""On the real rig of nuScenes, given as a user's folder."""

import json

import numpy as np
import pytest

from maptr_sample import calibration
from support import DATA

pytestmark = pytest.mark.needs("cv2", "data")
ROS_AXES = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
IN_MILLIMETRES = np.array([1, 1, 1, 1000]) ** np.array([[1], [1], [1], [0]])


def inspect(command, root, pose=lambda x: x, scale=1, only=None):
    rig = {}
    (root / "points").mkdir()
    (root / "points/0.pcd.bin").symlink_to(DATA / "nuscenes/one_sweep.pcd.bin")
    for name, camera in calibration()["cameras"].items():
        (root / "images" / name).mkdir(parents=True)
        (root / f"images/{name}/0.jpg").symlink_to(DATA / "nuscenes/cameras" / camera["image"])
        right = np.linalg.inv(camera["lidar_to_camera"])
        rig[name] = {
            "camera_to_lidar": (pose(right) if only in (None, name) else right).round(9).tolist(),
            "intrinsics": (np.diag([scale, scale, 1]) @ camera["intrinsics"]).tolist(),
        }
    (root / "cameras.json").write_text(json.dumps(rig))
    return command("inspect", root)


def test_the_true_rig_is_sound_and_is_drawn(command, tmp_path):
    status, said = inspect(command, tmp_path)
    assert status == 0 and "cameras        6" in said
    (tmp_path / "images/CAM_BACK/0.jpg").rename(tmp_path / "images/CAM_BACK/0.jpeg")
    assert command("inspect", tmp_path, "--picture", tmp_path / "all.png")[0] == 0
    assert (tmp_path / "all.png").stat().st_size > 500_000  # the photos are in it


@pytest.mark.parametrize(
    "fault, named, not_named",
    [
        (dict(pose=np.linalg.inv), "the pose is inverted", "OpenGL"),
        (
            dict(pose=np.linalg.inv, only="CAM_FRONT_LEFT"),
            "of CAM_FRONT_LEFT would not",
            "CAM_BACK",
        ),
        (dict(pose=lambda x: x @ ROS_AXES), "as in ROS", "inverted"),
        (dict(pose=lambda x: x * [1, -1, -1, 1]), "as in OpenGL", "inverted"),
        (dict(pose=lambda x: x * IN_MILLIMETRES), "position in metres", "upright"),
        (dict(scale=0.5), "another image size, about 816 x 492", "upright"),
        (dict(scale=1.2), "another image size", "upright"),
    ],
)
def test_a_fault_is_named(command, tmp_path, fault, named, not_named):
    status, said = inspect(command, tmp_path, **fault)
    assert status == 1 and "[camera]" in said and named in said and not_named not in said
