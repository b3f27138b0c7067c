import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mmvoxel.io.geometry import make_pose
from mmvoxel.io.pose_files import read_poses
from mmvoxel.io.projection import Projection
from mmvoxel.io.times import times_in_names

TURN = Rotation.from_euler("ZYX", [5, -2, 3], degrees=True)  # yaw, then pitch, then roll
POSE = make_pose(TURN.as_matrix(), [1, 2, 3])
QX, QY, QZ, QW = TURN.as_quat()
RADIANS = ",".join(map(str, np.radians([3, -2, 5])))
W_FIRST = f"1700000000500000000 1 2 3 {QW} {QX} {QY} {QZ}"


def read(tmp_path, text, name="poses.txt", projection=None):
    (tmp_path / name).write_bytes(text.encode())
    return read_poses(tmp_path / name, projection or Projection())


@pytest.mark.parametrize(
    "text",
    [
        f"1700000000.5 1 2 3 {QX} {QY} {QZ} {QW}",
        f"# truth\n# timestamp tx ty tz qx qy qz qw\n1.7000000005e9 1 2 3 {QX} {QY} {QZ} {QW}",
        f"# time x y z qw qx qy qz\n1700000000500000000 1 2 3 {QW} {QX} {QY} {QZ}",
        f"timestamp,x,y,z,roll,pitch,yaw\n1700000000.5,1,2,3,{RADIANS}",
        "t (ms);x [mm];y_cm;z (m);Roll (deg);pitch_deg;yaw [°]\n1700000000500;1000;200;3;3;-2;5",
        "time,x,y,z,roll,pitch,yaw\ns,m,m,m,deg,deg,deg\n1700000000.5,1,2,3,3,-2,5",
        f"# format: timestamp tx ty tz qx qy qz qw\n1700000000.5 1 2 3 {QX} {QY} {QZ} {QW}",
        "time [s] x [m] y [m] z [m] roll (deg) pitch (deg) yaw (deg)\n1700000000.5 1 2 3 3 -2 5",
        "%time,"
        + ",".join(f"field.pose.position.{axis}" for axis in "xyz")
        + "".join(f",field.pose.orientation.{axis}" for axis in "xyzw")
        + f"\n1700000000500000000,1,2,3,{QX},{QY},{QZ},{QW}",
        f"%time,field.header.stamp,x,y,z,roll,pitch,yaw\n1700000000580000000,17000000005e8,1,2,3,{RADIANS}",
        f"header.stamp.sec,header.stamp.nanosec,x,y,z,roll,pitch,yaw\n1700000000,5e8,1,2,3,{RADIANS}",
        f"#timestamp p_RS_R_x p_RS_R_y p_RS_R_z q_RS_w q_RS_x q_RS_y q_RS_z\n{W_FIRST}",
        "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], "
        f"q_RS_z [], v_RS_R_x [m s^-1]\n{W_FIRST.replace(' ', ',')},9",
        f"__time,/odom/header/stamp,x,y,z,roll,pitch,yaw\n1700000001,1700000000.5,1,2,3,{RADIANS}",
        f"%time,field.header.stamp,x,y,z,roll,pitch,yaw,controller\n17000000005e8,0,1,2,3,{RADIANS},1",
        f"t_sec,t_nsec,x,y,z,roll,pitch,yaw\n1700000000.5,17000000005e8,1,2,3,{RADIANS}",
        f"t,x,y,z,roll,pitch,yaw\nUTC,centimetre,m,m,-,-,-\n1700000000.5,100,2,3,{RADIANS}",
        "time,x,y,z,roll,pitch,yaw\n-,in,in,in,mrad,mrad,mrad\n1700000000.5,"
        + ",".join(map(str, [*(POSE[:3, 3] / 0.0254), *np.radians([3000, -2000, 5000])])),
    ],
    ids=lambda text: text[:25],
)
def test_one_pose_as_each_tool_writes_it(tmp_path, text):
    found = read(tmp_path, text)
    np.testing.assert_allclose(found.poses, [POSE], atol=1e-9)
    assert abs(found.times[0] - 1_700_000_000_500_000_000) < 1000


def test_kittis_matrices_and_times(tmp_path):
    text = (" ".join(f"{value:e}" for value in POSE[:3].flat) + "\n") * 2
    assert read(tmp_path, text).times is None
    (tmp_path / "times.txt").write_text("0.000000e+00\r\n1.036e-01\r\n")
    found = read(tmp_path, text)
    np.testing.assert_allclose(found.poses, [POSE] * 2, atol=1e-6)
    assert found.times.tolist() == [0, 103_600_000]


def test_unused_columns_are_named(tmp_path):
    with pytest.warns(UserWarning, match=r"not used \(4\): roll_rate, health, v_z"):
        read(tmp_path, "time,x,y,yaw,roll_rate,health,v_z,controller\n1,2,3,0,1,1,1,1")


@pytest.mark.parametrize(
    "text, cause",
    [
        (f'{{"a": {POSE.tolist()}, "a": {POSE.tolist()}}}', "the key 'a' twice"),
        (f'{{"a": {(POSE * [1, -1, 1, 1]).tolist()}}}', "pose of a.* mirrors"),
    ],
    ids=["twice", "mirrored"],
)
def test_a_bad_json_file_names_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text, "poses.json")


@pytest.mark.parametrize(
    "place, zone", [((60.39, 5.32), 32), ((55.9, 5.32), 31), ((78.2, 20), 33), ((-33.9, 151.2), 56)]
)
def test_utm_has_lanelet2s_zones_and_web_mercator_is_refused(place, zone):
    projection, degrees = Projection(place, "utm"), np.array([place[::-1]])
    projection.to_metres(degrees)
    assert f"zone {zone}" in projection.description
    with pytest.raises(ValueError, match=r"EPSG:3857 makes 100 m into \d{3} m"):
        Projection(place, "EPSG:3857").to_metres(degrees)


def test_a_gnss_yaw_starts_from_true_east_on_a_grid_that_is_turned(tmp_path):
    text = "time,lat,lon,alt,yaw (deg)\n0,49,11.5,400,90\n1,49.001,11.5,400,90"
    first, second = read(tmp_path, text, "poses.csv", Projection(name="EPSG:32632")).poses
    ahead = np.linalg.inv(first) @ second[:, 3]
    assert abs(first[0, 0]) > 0.03 and first[2, 3] == 400
    np.testing.assert_allclose(ahead[:2], [111.2, 0], atol=0.05)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "it holds no pose"),
        ("1 2 3 4 5 6 7", "7 values a line.*TUM.*KITTI"),
        ("1 0 0 0 0 0 0 1\n\n2 0 0 0 0 0 0 2", "line 3: the quaternion .* length 1"),
        ("1 0 0 0 0 0 0 1\n2 0 nan 0 0 0 0 1", "line 2: the pose .* is not finite"),
        ("1 0 0 0 1 0 0 0 1 5 6 7", "line 1: .* not a rotation"),
        ("name,x,y,yaw (gon)\na,1,2,3", "the unit 'gon', but it must be one of rad, mrad, deg"),
        ("name,x,y,roll,yaw (deg)\na,1,2,0.5,3", r"line 2: the roll is 0.5, but yaw is in degrees"),
        ("name,x,y,pitch,yaw\na,1,2,2.5,3", r"the pitch is 2.5.*'pitch \(deg\)'"),
        ("name,x,y,pitch_angle,yaw\na,1,2,0.1,3", "'pitch_angle' is unknown; name it 'pitch'"),
        ("name,x,y,yaw\n-,yd,yd,rad\na,1,2,3", "'x' has the unit 'yd'"),
        ("name,x,y,yaw\n-,decimetres,decimetres,-\na,1,2,3", "the unit 'decimetres'"),
        ("name,x (m),y,yaw\n-,mm,mm,rad\na,1,2,3", "the unit 'm or mm'"),
        ("time,lat,lon,alt_msl,yaw\n1,49,8,100,0", "'alt_msl' is unknown; name it 'z'"),
        ("time,x,y,imu_roll,yaw\n1,1,2,0.1,0", "'imu_roll' is unknown; name it 'roll'"),
        (f"# t ax ay az bw bx by bz\n{W_FIRST}", "the header is"),
        ("time,lat,lon,yaw\n1,49,8,0\n2,0,0,0", "line 3: .* no fix"),
        ("1 0 0 0 0 -1 0 0 0 0 1 0", "pose 1 mirrors"),
        ("".join(f"2024-01-0{x} 1 2 3 0 0 0 1\n" for x in "123"), "line 1: '2024-01-01'"),
        ("time,x,y,heading\n1,1,2,3", "a compass heading does not"),
        ("name,x,y,yaw\na,1,2,3\na,1,2,3", "'a' has two poses"),
        ("time,lat,lon,yaw\n1,139.7,35.6,0", "not a longitude and a latitude"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=rf"poses\.txt: .*{cause}"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "names, seconds",
    [
        (["1700000000.25", "1700000000.5"], 1700000000.25),
        (["cloud_1700000000_250000000", "cloud_1700000000_500000000"], 1700000000.25),
        (["1700000000250", "1700000000500"], 1700000000.25),
        (["1700000000250000", "1700000010500000"], 1700000000.25),
        (["315966265250000000", "315966265500000000"], 315966265.25),
        (["1200250000000", "1200500000000"], 1200.25),  # nanoseconds since the sensor started
        (["run3_000000017", "run3_000000018"], None),
        (["20240101120000", "20240101120001"], None),
        (["000000", "000001"], None),
        (["1700000000.25", "last"], None),
    ],
)
def test_times_in_file_names(names, seconds):
    found = times_in_names(names)
    assert (None if found is None else round(found[0] * 1e-9, 5)) == seconds
