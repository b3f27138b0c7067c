"""A drive along a made-up street, as SLAM tools and map editors would save it."""

import json

import numpy as np
from scipy.spatial.transform import Rotation

START = 1_700_000_000
ORIGIN = 49.0, 8.4
HEADING = np.radians(30)
SIDES = {"curbstone": (-5, 5), "line_thin": (-1.7, 1.7)}  # to the left of the street's middle


def along_street(ahead, left):
    cos, sin = np.cos(HEADING), np.sin(HEADING)
    return np.array([cos * ahead - sin * left, sin * ahead + cos * left])


def pose_at(seconds, start=0):
    """10 m/s along the street, while the sensor turns at 0.1 rad/s."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("z", HEADING + 0.1 * seconds).as_matrix()
    pose[:2, 3] = along_street(start + 10 * seconds, 0)
    return pose


def tum_text(seconds, start=0):
    rows = []
    for each in seconds:
        pose = pose_at(each, start)
        values = [START + each, *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()]
        rows.append(" ".join(f"{value:.9f}" for value in values))
    return "# timestamp tx ty tz qx qy qz qw\n" + "\n".join(rows) + "\n"


def as_degrees(xy):
    """Longitude and latitude, by the ellipsoid's geodesics and not by a projection."""
    from pyproj import Geod

    bearing = np.degrees(np.arctan2(*xy))
    return Geod(ellps="WGS84").fwd(*ORIGIN[::-1], bearing, np.hypot(*xy))[:2]


def pieces():
    """Each line in pieces of 15 m, of which every third is drawn backwards."""
    for kind, sides in SIDES.items():
        for left in sides:
            for number, ahead in enumerate(range(-90, 600, 15)):
                ends = [along_street(ahead, left), along_street(ahead + 15, left)]
                yield kind, ends[:: -1 if number % 3 == 2 else 1]


def osm_text(local=False):
    nodes, ways = [], []

    def way(kind, vertices, mark=""):
        stops = ""
        for xy in vertices:
            longitude, latitude = ("", "") if local else (f"{x:.10f}" for x in as_degrees(xy))
            tags = f"<tag k='local_x' v='{xy[0]}'/><tag k='local_y' v='{xy[1]}'/>" * local
            stops += f"<nd ref='{-len(nodes)}'/>"
            nodes.append(
                f"<node id='{-len(nodes)}' lat='{latitude}' lon='{longitude}'>{tags}"
                "<tag k='ele' v='115'/></node>"
            )
        ways.append(f"<way id='{len(ways)}' {mark}>{stops}<tag k='type' v='{kind}'/></way>")
        return len(ways) - 1

    for kind, ends in pieces():
        way(kind, ends)
    way("curbstone", [along_street(0, 0), along_street(5, 3)], "action='delete'")
    left = way("virtual", [along_street(12, -4), along_street(12, 4)])
    right = way("virtual", [along_street(15, 4), along_street(15, -4)])
    crosswalk = (
        f"<relation id='1'><member role='left' ref='{left}'/><member role='right' ref='{right}'/>"
        "<tag k='type' v='lanelet'/><tag k='subtype' v='crosswalk'/></relation>"
    )
    return "\n".join(["<?xml version='1.0'?>", "<osm>", *nodes, *ways, crosswalk, "</osm>"])


def geojson_text(convert):
    features = [
        {
            "properties": {"type": kind},
            "geometry": {"type": "LineString", "coordinates": [[*convert(xy)] for xy in ends]},
        }
        for kind, ends in pieces()
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def write_recording(root, frames=6, start=0, step=0.1, name="{:.6f}".format):
    """Clouds from 0.013 s on, with poses at 7 Hz. Two in five beams have no return."""
    (root / "points").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for frame in range(frames):
        points = rng.normal([0, 0, -1.8, 30], [9, 9, 0.05, 5], (1000, 4)).astype("f4")
        points[:400] = 0
        np.save(root / f"points/{name(START + 0.013 + frame * step)}.npy", points)
    (root / "poses.txt").write_text(tum_text(np.arange(0, frames * step + 0.15, 1 / 7), start))
    return root
