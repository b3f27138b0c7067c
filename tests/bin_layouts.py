"""Real clouds as the .bin files that drivers and scripts write, over types, units and fields."""

import itertools

import numpy as np

from mmvoxel import read_points
from support import DATA

UNITS = {"m": (1, 0), "cm": (100, 0), "mm": (1000, 0), "utm": (1, [5e5, 4.1e6, 30])}
# Fields after x, y and z. A type of None is the coordinates' own.
EXTRAS = [
    [],
    [("intensity", None)],
    [("reflectance", None)],
    [("intensity", None), ("ring", None)],
    [("intensity", None), ("ring", None), ("lag", None)],
    [("zero", None), ("intensity", None)],
    [("normal", None)] * 3,
    [("colour", None)] * 3,
    [("intensity", None), *[("normal", None)] * 3, ("zero", None)],
    [("intensity", None), ("lag", None), *[("colour", None)] * 3, *[("normal", None)] * 4],
    [("intensity", None), *[("normal", None)] * 14],
    [("intensity", None), ("stamp", "f8")],
    [("intensity", None), ("nanoseconds", "u4"), ("ring", "u2"), ("colour", "u2"), ("zero", "u2")],
    [("intensity", None), ("ring", "u2")],
    [("intensity", "u1"), ("ring", "u1")],
    [("intensity", "u1")],
    [("intensity", "u2"), ("ring", "u2")],
    [("intensity", "f4")],
    [("intensity", "f8")],
    [("intensity", "f4"), ("ring", "f4")],
    [("colour", "u1")] * 4,
    [("intensity", "u1"), ("ring", "u1"), ("nanoseconds", "i4")],
]


def real_clouds():
    """x, y, z and an intensity from 0 to 255."""
    nuscenes = np.fromfile(DATA / "nuscenes/one_sweep.pcd.bin", "f4").reshape(-1, 5)
    merged = np.fromfile(DATA / "nuscenes/ten_sweeps.float16.bin", "f2").reshape(-1, 5)
    kitti = np.fromfile(DATA / "kitti/000000.bin", "f4").reshape(-1, 4) * [1, 1, 1, 255]
    cropped = np.fromfile(DATA / "kitti/000008.bin", "f4").reshape(-1, 4) * [1, 1, 1, 255]
    av2 = read_points(min(DATA.glob("av2/sensor/val/*/sensors/lidar/*.feather")))
    av1 = read_points(DATA / "formats/argoverse1_sweep.ply")
    return [x[:, :4].astype("f8") for x in (nuscenes, merged, kitti, cropped, av2, av1)]


def _values(name, cloud, rng):
    count = len(cloud)
    return {
        "intensity": lambda: cloud[:, 3].round(),
        "reflectance": lambda: cloud[:, 3] / 255,
        "ring": lambda: np.arange(count) % 32,
        "lag": lambda: np.linspace(0, 0.1, count),
        "stamp": lambda: 1.7e9 + np.linspace(0, 0.1, count),
        "nanoseconds": lambda: np.linspace(0, 1e8, count),
        "zero": lambda: np.zeros(count),
        "normal": lambda: np.sin(rng.uniform(-9, 9, count)),
        "colour": lambda: rng.integers(0, 256, count),
    }[name]()


def layouts(seed, clouds):
    """Yields a description, the records to write, and the array that they hold."""
    rng = np.random.default_rng(seed)
    for kind, unit, extras in itertools.product(["f2", "f4", "f8", "i2", "i4"], UNITS, EXTRAS):
        if (kind[1] == "2" and unit in ("mm", "utm")) or (kind[0] == "i" and unit in ("m", "utm")):
            continue
        which, count = rng.integers(len(clouds)), rng.choice([300, 4000, 17_000])
        order = rng.choice(["start", "thinned", "shuffled", "with gaps"])
        cloud = clouds[which]
        rows = {
            "thinned": np.sort(rng.choice(len(cloud), count, replace=False)),
            "shuffled": rng.choice(len(cloud), count, replace=False),
        }
        cloud = cloud[rows.get(order, slice(count))].copy()
        if order == "with gaps":
            cloud[rng.random(count) < 0.4] = 0
        scale, offset = UNITS[unit]
        columns = [*(cloud[:, :3] * scale + offset).T, *(_values(x, cloud, rng) for x, _ in extras)]
        types = [kind] * 3 + [own or kind for _, own in extras]
        records = np.rec.fromarrays([x.astype(own) for x, own in zip(columns, types)])
        held = np.column_stack([records[name] for name in records.dtype.names]).astype("f8")
        about = f"cloud {which}, {count} {order}, {kind} in {unit}, {extras}"
        yield about, records, held
