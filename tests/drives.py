"""DDAD's recording as a bag, and a simulated lidar that spins as it drives towards a wall."""

import json

import numpy as np
from PIL import Image

from bag_files import bag_path, pose, records, writing_bag
from mmvoxel.io.geometry import make_pose
from support import DATA

DDAD = DATA / "ddad/scene_02"
START, PERIOD = 1_700_000_000 * 10**9, 10**8
WALL_X, HEIGHT = 40.0, 1.8
STRIPE_Y = 2.0


def _stamp(name):
    seconds, fraction = name.split(".")
    return int(seconds + fraction.ljust(9, "0"))


def write_ddad(folder, kind):
    """The chain is map, odom, base_link, roof and lidar. One camera is raw."""
    odom, roof, lidar = pose(90, -2000, -10, 0.7), pose(1, 0, 1.5, 0.1), pose(0.2, 0.1, 0.3, 2, 0.1)
    rig = json.loads((DDAD / "cameras.json").read_text())
    with writing_bag(folder, kind) as bag:
        for row in (DDAD / "poses.csv").read_text().splitlines()[1:]:
            name, *numbers = row.split(",")
            numbers, stamp = np.array(numbers, float), _stamp(name)
            base = (
                np.linalg.inv(odom)
                @ make_pose(numbers[3:], numbers[:3])
                @ np.linalg.inv(roof @ lidar)
            )
            bag.tf("/tf", stamp, "map", "odom", odom)
            bag.tf("/tf", stamp, "/odom", "base_link", base)
            bag.cloud(
                "/lidar/points", stamp, "lidar", records(np.load(DDAD / f"points/{name}.npy"))
            )
        bag.tf("/tf_static", 0, "base_link", "roof", roof)
        bag.tf("/tf_static", 0, "roof", "lidar", lidar)
        for name, camera in rig.items():
            bag.tf("/tf_static", 0, "base_link", name, roof @ lidar @ camera["camera_to_lidar"])
            for path in sorted((DDAD / "images" / name).iterdir()):
                header = _stamp(path.stem), name
                bag.camera_info(
                    f"/{name}/camera_info", *header, camera["size"], camera["intrinsics"]
                )
                if name == "CAMERA_05":
                    bag.image(f"/{name}/image_raw", *header, np.asarray(Image.open(path)), "rgb8")
                else:
                    bag.image(f"/{name}/image_raw/compressed", *header, path.read_bytes(), "jpeg")
    return bag_path(folder, kind)


def vehicle_at(seconds, speed=20.0):
    """On a bend of 200 m."""
    turn = speed * seconds / 200
    return pose(200 * np.sin(turn), 200 * (1 - np.cos(turn)), HEIGHT, turn)


def sweep(start, mounting=np.eye(4), steps=240):  # noqa: B008
    """The points of a wall across the road and of the ground, and their seconds from `start`.

    The spin begins straight ahead, so that the wall has both the first points and the last.
    """
    clouds, slopes = [], np.tan(np.radians([2, 0, -4, -6, -9, -12, -16, -20]))
    for share in np.arange(steps) / steps:
        at = vehicle_at(start + share / 10) @ mounting
        flat = np.tile([np.cos(2 * np.pi * share), np.sin(2 * np.pi * share)], (len(slopes), 1))
        rays = np.column_stack([flat, slopes])
        headings = rays @ at[:3, :3].T
        with np.errstate(divide="ignore"):
            reaches = (np.array([WALL_X, 0]) - at[[0, 2], 3]) / headings[:, [0, 2]]
        reach = np.where(reaches > 0, reaches, np.inf).min(1).clip(max=1e3)
        is_paint = np.abs(at[1, 3] + reach * headings[:, 1] - STRIPE_Y) < 0.2
        found = np.column_stack(
            [rays * reach[:, None], 10 + 80 * is_paint, np.full(len(rays), share / 10)]
        )
        found[reach > 70, :4] = 0  # no return
        clouds.append(found)
    points = np.concatenate(clouds)
    return points[:, :4], points[:, 4]


def wall_error(points, sensor_pose):
    """How far the wall's points are spread, and how far the furthest is from its place."""
    world = points[points[:, :3].any(1), :3] @ sensor_pose[:3, :3].T + sensor_pose[:3, 3]
    x = world[world[:, 2] > 0.5, 0]
    assert len(x) > 50
    return np.ptp(x), np.abs(x - WALL_X).max()


def write_drive(
    root, frames=4, lidars=None, clock=lambda offsets, start: {"t": np.uint32(offsets * 1e9)}
):
    """A folder. `lidars` has each one's mounting and its delay in seconds."""
    root.mkdir(parents=True, exist_ok=True)
    for name, (mounting, delay) in (lidars or {"": (np.eye(4), 0)}).items():
        (root / "points" / name).mkdir(parents=True)
        for start in np.arange(frames) / 10 + delay:
            points, offsets = sweep(start, mounting)
            stamp = START + round(start * 1e9)
            np.save(
                root / "points" / name / f"{stamp}.npy",
                records(points, **clock(offsets, stamp * 1e-9)),
            )
    if lidars:
        (root / "lidars.json").write_text(
            json.dumps({k: x.tolist() for k, (x, _) in lidars.items()})
        )
    rows = ["timestamp,x,y,z,yaw"]
    for seconds in np.arange(-5, 5 * frames + 10) / 50:
        x, y, z = vehicle_at(seconds)[:3, 3]
        rows.append(f"{START * 1e-9 + seconds:.6f},{x},{y},{z},{seconds / 10}")
    (root / "poses.csv").write_text("\n".join(rows))
    line = [[-20, STRIPE_Y], [60, STRIPE_Y]]
    (root / "map.geojson").write_text(json.dumps({"lane": [line]}))
    return root
