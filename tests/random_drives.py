"""A vehicle in a walled yard, with any mounting, time field, tf layout and localiser."""

import dataclasses
import json

import numpy as np
from scipy.spatial.transform import Rotation

from bag_files import bag_path, pose, records, writing_bag
from drives import START
from mmvoxel.data.sweeps import SweepReader
from mmvoxel.io.geometry import make_pose

# The ground, and then the walls: each one's axis and place. A point's intensity is its row here.
AXES, PLACES = np.array([2, 0, 0, 1, 1]), np.array([0.0, -14, 38, -15, 17])
ELEVATIONS = np.radians(np.linspace(-24, 12, 16))
ODOM_TO_MAP = pose(300, -120, 4, 0.7)
TIME_FIELDS = {
    "nanoseconds": lambda offsets, stamp: {"t": np.int32(offsets * 1e9)},
    "seconds": lambda offsets, stamp: {"time": np.float32(offsets)},
    "milliseconds": lambda offsets, stamp: {"offset_time": np.float32(offsets * 1e3)},
    "absolute": lambda offsets, stamp: {"timestamp": START * 1e-9 + stamp + offsets},
    "its own clock": lambda offsets, stamp: {"time_stamp": (4321 + stamp + offsets) * 1e6},
    "none": lambda offsets, stamp: {},
}
WITH_ODOM = ("map, odom", "map, odom, footprint", "unnamed", "odometry topic")
LAYOUTS = (*WITH_ODOM, "map", "odom", "poses.txt", "the vehicle's poses.txt")
FAULTS = ("spike", "jump", "two senders", "no rings", "no mounting", "sparse", "zeros")


def mounted(roll=0.0, pitch=0.0, yaw=0.0, at=(1.0, 0.2, 1.8)):
    return make_pose(Rotation.from_euler("xyz", [roll, pitch, yaw], degrees=True).as_matrix(), at)


@dataclasses.dataclass
class Drive:
    mounting: np.ndarray = dataclasses.field(default_factory=mounted)
    speed: float = 12.0
    acceleration: float = 0.0
    curvature: float = 1 / 200
    slope: float = 0.0  # of the whole yard, in radians
    sway: float = 0.0  # of the body on its springs, likewise
    frames: int = 6
    time_field: str = "nanoseconds"
    stamped_at: float = 0.0  # in seconds from the start of a sweep
    deskewed_to: object = None  # likewise
    has_rings: bool = True
    layout: str = "map, odom"
    pose_rate: int = 50
    step: np.ndarray = dataclasses.field(default_factory=pose)  # of the localiser, at `step_time`
    step_time: float = 0.25
    fault: str = ""

    @classmethod
    def random(cls, seed):
        rng = np.random.default_rng(seed)

        def one_of(*values):
            return values[rng.integers(len(values))]

        tilt = one_of((0, 0), rng.uniform(-4, 4, 2), rng.uniform(-30, 30, 2), (180, 0), (172, 10))
        place = rng.uniform([-1, -0.8, 0.9], [2, 0.8, 2.5])
        drive = cls(
            mounted(*tilt, one_of(0, 90, 180, rng.uniform(-180, 180)), place),
            speed=one_of(0.001, *rng.uniform(1, 25, 7)),
            time_field=one_of(*TIME_FIELDS),
            stamped_at=one_of(0, 0.1),
            deskewed_to=one_of(None, None, 0, 0.1),
            has_rings=one_of(True, False),
            layout=one_of(*LAYOUTS),
            pose_rate=one_of(20, 50, 100),
            step_time=rng.uniform(0.05, 0.55),
            fault=one_of(*FAULTS) if rng.random() < 0.3 else "",
        )
        if drive.speed > 0.1:
            drive.acceleration = rng.uniform(-1, 2)
            drive.curvature = rng.uniform(-1, 1) * min(0.1, 2 / drive.speed**2)
            drive.sway = one_of(0, 0.005)
        drive.slope = one_of(0, rng.uniform(-0.1, 0.1))
        if drive.fault == "no mounting" and drive.mounting[2, 2] > np.cos(np.radians(10)):
            drive.fault = ""  # no check can tell a small error of calibration from the road's shape
        if drive.time_field == "its own clock":  # nothing then shows another moment
            drive.stamped_at = 0
        if drive.time_field == "none":
            drive.deskewed_to = drive.stamped_at
        if drive.layout != "odom" and rng.random() < 0.6:
            heading = np.exp(2j * np.pi * rng.random()) * rng.uniform(0.1, 1)
            drive.step = pose(heading.real, heading.imag, 0, one_of(0, 0.02, -0.01))
        return drive

    def vehicle_at(self, seconds):
        seconds = np.atleast_1d(seconds)
        metres = self.speed * seconds + self.acceleration * seconds**2 / 2
        yaws = self.curvature * metres
        chords = metres * np.sinc(yaws / 2 / np.pi) * np.exp(0.5j * yaws)
        turns = Rotation.from_euler(
            "yz", np.column_stack([self.sway * np.sin(9 * seconds), yaws])
        ).as_matrix()
        return make_pose(turns, np.column_stack([chords.real, chords.imag, 0 * yaws]))

    def _in_odom(self, seconds):
        return pose(pitch=self.slope) @ self.vehicle_at(seconds)

    def correction_at(self, seconds):
        """From odom to the localiser's map."""
        if self.layout == "odom":
            return np.eye(4)
        return ODOM_TO_MAP @ (self.step if seconds >= self.step_time else np.eye(4))

    def cloud(self, frame):
        rng, start = np.random.default_rng(frame), frame / 10
        shares, rings = (x.ravel() for x in np.meshgrid(np.arange(201) / 200, np.arange(16)))
        elevations = ELEVATIONS[rings]
        if self.fault == "no rings":
            elevations = rng.uniform(*ELEVATIONS[[0, -1]], len(rings))
        if self.mounting[2, 2] < 0:  # one that hangs has its beams the other way
            elevations = -elevations
        flat = np.cos(elevations) * np.exp(-2j * np.pi * shares)
        rays = np.column_stack([flat.real, flat.imag, np.sin(elevations)])
        poses = np.tile(self.vehicle_at(start + shares[:201] / 10) @ self.mounting, (16, 1, 1))
        headings = np.einsum("nij,nj->ni", poses[:, :3, :3], rays)
        with np.errstate(divide="ignore"):
            reaches = (PLACES - poses[:, AXES, 3]) / headings[:, AXES]
        reaches[reaches <= 0] = np.inf
        points = rays * (reaches.min(1) + rng.normal(0, 0.003, len(rays)))[:, None]
        if self.deskewed_to is not None:
            moves = np.linalg.inv(self.vehicle_at(start + self.deskewed_to) @ self.mounting) @ poses
            points = np.einsum("nij,nj->ni", moves[:, :3, :3], points) + moves[:, :3, 3]
        fields = TIME_FIELDS[self.time_field](
            shares / 10 - self.stamped_at, start + self.stamped_at
        )
        if self.has_rings:
            fields["ring"] = np.uint16(rings)
        return records(np.column_stack([points, reaches.argmin(1)]), **fields)

    def _poses(self):
        """Each one's stamp, the localiser's correction, and the vehicle's pose in odom."""
        step = 3 if self.fault == "sparse" else 1 / self.pose_rate
        seconds = np.arange(-0.153, self.frames / 10 + 0.15 + step, step)
        for at, (time, vehicle) in enumerate(zip(seconds, self._in_odom(seconds))):
            is_spike = self.fault == "spike" and at == len(seconds) // 2
            if is_spike or (self.fault == "jump" and time > self.frames / 10 - 0.17):
                vehicle = pose(500, 30) @ vehicle
            if self.fault == "zeros" and at == len(seconds) // 2:
                vehicle = None
            yield START + round(time * 1e9), self.correction_at(time), vehicle
            if self.fault == "two senders" and at % 2:
                other = pose(2, 16) @ self._in_odom(time + step / 3)[0]
                yield START + round((time + step / 3) * 1e9), self.correction_at(time), other

    def _stamps(self):
        return [START + round((at / 10 + self.stamped_at) * 1e9) for at in range(self.frames)]

    def _write_folder(self, root, mounting):
        (root / "points").mkdir(parents=True)
        for at, stamp in enumerate(self._stamps()):
            np.save(root / f"points/{stamp}.npy", self.cloud(at))
        if self.layout != "poses.txt":
            (root / "sensor_to_vehicle.json").write_text(json.dumps(mounting.tolist()))
            mounting = np.eye(4)
        rows = []
        for stamp, correction, vehicle in self._poses():
            values = [0] * 7
            if vehicle is not None:
                found = correction @ vehicle @ mounting
                values = [*found[:3, 3], *Rotation.from_matrix(found[:3, :3]).as_quat()]
            rows.append(" ".join([f"{stamp * 1e-9:.6f}", *(f"{x:.7f}" for x in values)]))
        (root / "poses.txt").write_text("time x y z qx qy qz qw\n" + "\n".join(rows))
        return root

    def _write_pose(self, bag, stamp, correction, vehicle):
        world = {"map": "map", "unnamed": "local"}.get(self.layout, "odom")
        body = "footprint" if "footprint" in self.layout else "base_link"
        if self.layout in WITH_ODOM:
            bag.tf("/tf", stamp, "map", world, correction)
        if vehicle is None:
            if self.layout != "odometry topic":
                bag.unset_tf("/tf", stamp, world, body)
        elif self.layout == "odometry topic":
            bag.odometry("/odom", stamp, world, body, vehicle)
        else:
            bag.tf("/tf", stamp, world, body, correction @ vehicle if world == "map" else vehicle)

    def write(self, root):
        """Returns the recording."""
        mounting = self.mounting
        if self.fault == "no mounting":  # only its tilt is missing
            yaw = np.arctan2(mounting[1, 0], mounting[0, 0])
            mounting = pose(*mounting[:3, 3], yaw)
        if self.layout.endswith("poses.txt"):
            return self._write_folder(root, mounting)
        with writing_bag(root) as bag:
            if "footprint" in self.layout:
                bag.tf("/tf_static", START, "footprint", "base_link", pose(z=0.3))
                mounting = pose(z=-0.3) @ mounting
            bag.tf("/tf_static", START, "base_link", "lidar", mounting)
            for each in self._poses():
                self._write_pose(bag, *each)
            for at, stamp in enumerate(self._stamps()):
                bag.cloud("/points", stamp, "lidar", self.cloud(at))
        return bag_path(root, "ros1")

    def errors(self, frames):
        """For each frame that has a pose, with three earlier sweeps: how far the furthest point is
        from its wall, in metres, and how far the frame is from level, in degrees."""
        reader, found = SweepReader(frames.root, frames.reader, sweeps=3), []
        for sample in frames.posed():
            seconds = (sample.frame.timestamp - START) * 1e-9
            points = reader.merge(sample, reader.read(sample.frame))
            to_yard = (
                np.linalg.inv(self.correction_at(seconds) @ pose(pitch=self.slope))
                @ sample.frame.pose
            )
            if abs(seconds - self.step_time) < 1 / self.pose_rate:  # it may be on either side
                levelling = frames.recordings[0].level.turn
                to_yard = self.vehicle_at(seconds)[0] @ self.mounting @ levelling.T
            places, walls = (
                points[:, :3] @ to_yard[:3, :3].T + to_yard[:3, 3],
                points[:, 3].astype(int),
            )
            misses = np.abs(places[np.arange(len(walls)), AXES[walls]] - PLACES[walls])
            ground = points[walls == 0]
            slopes = np.linalg.lstsq(np.insert(ground[:, :2], 2, 1, 1), ground[:, 2], rcond=None)[0]
            found.append([misses[walls > 0].max(), np.degrees(np.arctan(np.hypot(*slopes[:2])))])
        return np.array(found)
