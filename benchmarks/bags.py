"""Simulated bags of any length."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from mmvoxel.data.trajectory import Motion

from .ray_casting import PERIOD, Scene, box, sweep, write_bag
from .workloads import WORKLOADS


def write_unposed_bag(path: Path, frames: int) -> None:
    """A lidar of 32 rings that passes houses, by a metre a frame."""
    rng, stamps = np.random.default_rng(0), 10**18 + PERIOD * np.arange(-1, frames + 2)
    places = np.add.outer(np.arange(-60, frames + 60, 17), [20j, -20j]).ravel()
    walls = np.concatenate([box(each, np.exp(1j * rng.uniform(0, 3)), 9, 7) for each in places])
    scene = Scene(walls, np.full(len(walls), 7.0), lambda xy: 0 * xy.real, np.abs)
    poses = np.tile(np.eye(4), (len(stamps), 1, 1))
    poses[:, 0, 3], poses[:, 2, 3] = np.arange(len(stamps)), 1.8
    motion = Motion(stamps, poses)
    write_bag(path, ((x, sweep(scene, motion, x)) for x in stamps[1:-2].tolist()))


def write_posed_bag(path: Path, frames: int) -> None:
    """Clouds of KITTI's size at 10 Hz, whose points have times, and odometry at 100 Hz."""
    from rosbags.rosbag1 import Writer
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC)
    new = {name.rpartition("/")[2]: kind for name, kind in store.types.items()}
    new["Time"] = store.types["builtin_interfaces/msg/Time"]
    cloud = WORKLOADS["second"].recording.simulate().numpy()
    cloud = np.column_stack([cloud, np.linspace(0, 0.1, len(cloud), dtype=np.float32)])
    names = "x", "y", "z", "intensity", "time"
    fields = [new["PointField"](name, 4 * at, 7, 1) for at, name in enumerate(names)]
    layout = 1, len(cloud), fields, False, 20, cloud.nbytes, cloud.view(np.uint8).ravel(), True
    with Writer(path) as bag:
        points, poses = (
            bag.add_connection(name, new[name].__msgtype__, typestore=store)
            for name in ("PointCloud2", "PoseStamped")
        )
        for step in range(10 * frames):
            stamp = 10**18 + step * 10**7
            time = new["Time"](*divmod(stamp, 10**9))
            pose = new["Pose"](new["Point"](step / 10, 0, 0), new["Quaternion"](0, 0, 0, 1))
            messages = [(poses, new["PoseStamped"](new["Header"](0, time, "map"), pose))]
            if step % 10 == 0:
                header = new["Header"](0, time, "lidar")
                messages.append((points, new["PointCloud2"](header, *layout)))
            for topic, message in messages:
                bag.write(topic, stamp, store.serialize_ros1(message, topic.msgtype))
