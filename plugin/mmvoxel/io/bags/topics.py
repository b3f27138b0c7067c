"""Chooses a bag's topics by their types, unless flags name them."""

from __future__ import annotations

import re
from typing import Sequence

from ...progress import warn_unused
from . import Bag

CLOUD_KINDS = ("PointCloud2", "CustomMsg")
POSE_KINDS = ("Odometry", "PoseStamped", "PoseWithCovarianceStamped")
TF_KINDS = ("TFMessage", "tfMessage")
# By a pattern of its type: what a bag may hold in place of clouds, and the remedy.
_NOT_CLOUDS = {
    r"PointCloud\w*, as ": "clouds that are not encoded as ROS's messages; convert them to "
    "sensor_msgs/PointCloud2",
    "CompressedPointCloud2|DracoPointCloud2": "compressed clouds. Replay it through "
    "point_cloud_transport's `republish`, and record the raw ones",
    "^PointCloud$": "clouds of the old type sensor_msgs/PointCloud; convert them to PointCloud2",
    "Packet|(Velodyne|Pandar|Rslidar|rslidar)Scan|UdpFrame": "a lidar's raw packets, and no "
    "PointCloud2. Replay it through the lidar's driver, and record the clouds",
    "^LaserScan$": "the flat scans of a 2D lidar, and no PointCloud2; record a 3D lidar",
}


def named(bag: Bag, flag: str, names: Sequence[str], *kinds: str) -> list[str]:
    """A name may leave out its first slash."""
    topics = {topic.lstrip("/"): topic for topic in bag.topics_of(*kinds)}
    for name in names:
        if name.lstrip("/") not in topics:
            raise bag.fault(f"{flag} has {name}, which is no topic of {' or '.join(kinds)}")
    return list(dict.fromkeys(topics[name.lstrip("/")] for name in names))


def lidar_topics(bag: Bag, names: Sequence[str] | None) -> list[str]:
    if names:
        return named(bag, "--lidar-topics", names, *CLOUD_KINDS)
    found = bag.topics_of(*CLOUD_KINDS)
    if not found:
        for pattern, cause in _NOT_CLOUDS.items():
            if any(re.search(pattern, kind) for kind in bag.kinds.values()):
                raise bag.fault(f"it holds {cause}")
        raise bag.fault("it has no PointCloud2; record the lidar's clouds")
    if found[1:]:  # one is often a filtered copy of another
        raise bag.fault(
            f"it has the clouds {', '.join(found)}. Name one with --lidar-topics, or several to "
            "merge them into the first one's frame"
        )
    return found


def gnss_topics(bag: Bag, name: str | None, by_default: bool) -> list[str]:
    """One, or none."""
    if name:
        return [] if name == "none" else named(bag, "--gnss-topic", [name], "NavSatFix")
    found = bag.topics_of("NavSatFix") if by_default else []
    if found[1:]:
        raise bag.fault(f"it has the fixes {', '.join(found)}; choose one with --gnss-topic")
    return found


def _info_for(bag: Bag, topic: str) -> str | None:
    """The CameraInfo in the nearest namespace, as /front/camera_info is for /front/image_raw."""
    spaces = {each: each.rpartition("/")[0] + "/" for each in bag.topics_of("CameraInfo")}
    parts = re.sub(r"/compressed$", "", topic).split("/")
    for space in ("/".join(parts[:end]) + "/" for end in (len(parts), len(parts) - 1)):
        found = [each for each in spaces if spaces[each] == space]
        if found:
            return found[0] if len(found) == 1 else None
    return None


def camera_topics(bag: Bag, names: Sequence[str] | None) -> dict[str, str]:
    """Each image topic's CameraInfo."""
    remedy = "give the cameras' calibration as --rig"
    if names is not None:
        chosen = named(bag, "--camera-topics", names, "Image", "CompressedImage")
        for topic in chosen:
            if not _info_for(bag, topic):
                raise bag.fault(f"{topic} has not exactly one CameraInfo beside it; {remedy}")
    else:
        images = bag.topics_of("Image", "CompressedImage")
        # Recording every topic also records the compressed copy that image_transport makes.
        copies = {f"{each}/compressed" for each in images}
        images = [each for each in images if each not in copies]
        chosen = [each for each in images if _info_for(bag, each) and "depth" not in each.lower()]
        others = [each for each in images if each not in chosen]
        warn_unused(bag.path, f"these are depths, or lack a CameraInfo (or {remedy})", others)
    infos = {topic: str(_info_for(bag, topic)) for topic in chosen}
    for info in infos.values():
        twins = [topic for topic in chosen if infos[topic] == info]
        if twins[1:]:
            raise bag.fault(f"{' and '.join(twins)} are one camera; choose with --camera-topics")
    return infos
