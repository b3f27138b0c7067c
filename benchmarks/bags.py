"""Times `create-data custom` on simulated bags of two lengths, each in a process of its own."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Iterator

import numpy as np

from .workloads import WORKLOADS

FRAMES = (100, 1000)


def _write_bag(path: Path, frames: int) -> None:
    """A lidar at 10 Hz whose points have times, and odometry at 100 Hz."""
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
            header = new["Header"](0, new["Time"](*divmod(stamp, 10**9)), "lidar")
            pose = new["Pose"](new["Point"](step / 10, 0, 0), new["Quaternion"](0, 0, 0, 1))
            messages = [(poses, new["PoseStamped"](header, pose))]
            messages += [(points, new["PointCloud2"](header, *layout))] * (step % 10 == 0)
            for topic, message in messages:
                bag.write(topic, stamp, store.serialize_ros1(message, topic.msgtype))


def run() -> Iterator[str]:
    """The lines of a table. The times include starting Python."""
    yield "| Frames | GB | Seconds | Peak MB |\n|---|---|---|---|"
    for frames in FRAMES:
        with tempfile.TemporaryDirectory() as folder:
            bag = Path(folder, "drive.bag")
            _write_bag(bag, frames)
            bag.with_name("map.geojson").write_text(json.dumps({"lane": [[[0, 2], [2000, 2]]]}))
            flags = "--pose-topic PoseStamped --body-frame lidar --workers 1 --out".split()  # noqa: SIM905
            command = [sys.executable, "-m", "mmvoxel", "create-data", "custom", str(bag)]
            start = time.perf_counter()
            process = subprocess.Popen([*command, *flags, folder], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise RuntimeError("create-data failed")
            seconds, size = time.perf_counter() - start, bag.stat().st_size / 1e9
            yield f"| {frames} | {size:.2f} | {seconds:.1f} | {usage.ru_maxrss / 1e3:.0f} |"
