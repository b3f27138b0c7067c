"""Labelled boxes, from each tool's files into an index, and what is said of wrong ones."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from bag_files import pose
from box_scenes import BOXES, NAMES, WRITERS, centroid, cloud, sustech, write_labelled
from drives import WALL_X, write_drive
from mmvoxel.data.boxes import holds, label_boxes
from mmvoxel.data.datasets import custom, simulated
from mmvoxel.data.index import Index
from mmvoxel.data.sweeps import SweepReader
from mmvoxel.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXPECTED = {"Bus": BOXES[2:3].round(4).tolist(), "Car": BOXES[[0, 1, 3]].round(4).tolist()}
ROW = "10 4 -1 4.4 1.8 1.6 0.6 Car"


def convert(root, **options):
    return list(map(Index, custom.convert(root, root / "out", workers=1, **options)))


def listed(sample):
    return {name: boxes.tolist() for name, boxes in sample.boxes.items()}


def held(index, position=0):
    sample = index[position]
    points = SweepReader(index.root, index.reader).read(sample.frame)
    return points, holds(points, label_boxes(sample.boxes, index.box_classes).boxes)


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_same_boxes(kind, tmp_path):
    train, val = convert(write_labelled(tmp_path, kind))
    assert (train.box_classes, train.classes, train.map_range) == (["Bus", "Car"], [], None)
    assert listed(train[0]) == listed(val[0]) == EXPECTED


@pytest.mark.parametrize("kind", ["centroid_abs", "centroid_rel"])
def test_labelclouds_unit_shows_in_the_angles_or_is_asked_for(kind, tmp_path):
    (write_labelled(tmp_path, kind) / "labels/_classes.json").unlink()
    assert listed(convert(tmp_path)[0][0]) == EXPECTED
    for path in tmp_path.glob("labels/*"):
        path.write_text(json.dumps({"objects": [centroid("Car", BOXES[0], [0, 0, 0.6])]}))
    with pytest.raises(UserError, match=r"unit does not show.*centroid_rel"):
        convert(tmp_path)


def test_no_file_is_no_label_and_an_empty_file_is_no_object(tmp_path):
    write_labelled(tmp_path / "one", frames="abcdef")
    for name in "bef":
        (tmp_path / f"one/labels/{name}.txt").unlink()
    (tmp_path / "one/labels/c.txt").write_text("")
    (tmp_path / "one/labels/g.txt").write_text(ROW)
    (tmp_path / "two/points").mkdir(parents=True)
    np.save(tmp_path / "two/points/a.npy", cloud())
    with pytest.warns(UserWarning) as caught:
        train, val = convert(tmp_path)
    said = "".join(str(each.message) for each in caught)
    assert "belong to no frame (1): g.txt" in said and "recordings have no labels (1)" in said
    assert [(x.token, listed(x)) for x in train] == [("a", EXPECTED), ("c", {})]
    assert [each.token for each in val] == ["d"]


def test_unlabelled_frames_are_earlier_sweeps_or_samples_of_a_map(tmp_path):
    write_labelled(tmp_path, frames="abc")
    (tmp_path / "labels/a.txt").unlink()
    (tmp_path / "poses.csv").write_text(
        "name,x,y,yaw,timestamp\na,0,0,0,.1\nb,1,0,0,.2\nc,2,0,0,.3"
    )
    train, val = convert(tmp_path)
    assert [[x.points for x in each.sweeps] for each in (*train, *val)] == [["points/a.npy"]] * 2
    (tmp_path / "map.geojson").write_text(json.dumps({"kerb": [[[-20, 2], [20, 2]]]}))
    train, _ = convert(tmp_path, classes=["Car", "kerb"])
    assert (train.classes, train.box_classes) == (["kerb"], ["Car"])
    assert train[0].boxes is None and listed(train[1]) == {"Car": EXPECTED["Car"]}


def test_classes_are_chosen_and_merged(tmp_path):
    train, _ = convert(write_labelled(tmp_path), class_map=["vehicle=Car,Bus"])
    assert listed(train[0]) == {"vehicle": BOXES.round(4).tolist()}
    with pytest.raises(UserError, match=r"no line or box is 'car'; there are Car \(6\)"):
        convert(tmp_path, classes=["car"])


def test_kittis_own_layout_is_read_and_its_lists_give_the_split(tmp_path):
    write_labelled(tmp_path / "training", "kitti_benchmark", frames="abc")
    (tmp_path / "ImageSets").mkdir()
    (tmp_path / "ImageSets/train.txt").write_bytes(b"\xef\xbb\xbfc \r\n\r\n")
    with pytest.raises(UserError, match="has no val"):
        convert(tmp_path)
    for names, message in (("a\nc", "both lists .* have 'c'"), ("a.bin", "'a.bin' is no labelled")):
        (tmp_path / "ImageSets/val.txt").write_text(names)
        with pytest.raises(UserError, match=message):
            convert(tmp_path)
    assert [len(each) for each in convert(tmp_path, split_by="time")] == [2, 1]
    (tmp_path / "ImageSets/val.txt").write_text("a")
    assert [[x.token[-1] for x in each] for each in convert(tmp_path)] == [["c"], ["a"]]


@pytest.mark.parametrize("kind, order", [("sustech", "XYZ"), ("centroid_rel", "xyz")])
@pytest.mark.parametrize("tilt", [(8, 20), (175, 10)])
def test_boxes_follow_a_cloud_that_is_levelled(kind, order, tilt, tmp_path):
    turn, points = Rotation.from_euler("xy", tilt, degrees=True), cloud()
    points[:, :3] = turn.apply(points[:, :3])
    write_labelled(tmp_path, kind, frames="a", points=points)
    rows = []
    for name, box in zip(NAMES, BOXES):
        angles = (turn * Rotation.from_euler("z", box[6])).as_euler(order)
        moved = np.append(turn.apply(box[:3].copy()), box[3:])
        rows.append((sustech if kind == "sustech" else centroid)(name, moved, angles))
    next(tmp_path.glob("label*/a.json")).write_text(json.dumps({"objects": rows}))
    train, _ = convert(tmp_path)
    points, inside = held(train)
    assert inside[:, 4000:].sum(1).tolist() == [150] * 4
    np.testing.assert_allclose(train[0].boxes["Car"][:, 2:6], BOXES[[0, 1, 3], 2:6], atol=0.01)


@pytest.mark.parametrize("drawn_in", ["top", "left", "vehicle"])
def test_boxes_follow_lidars_that_are_joined_in_the_vehicles_frame(drawn_in, tmp_path):
    frames = {"left": pose(0, 1, 0.3, 1.5), "top": pose(1.2, 0, 0.5), "vehicle": np.eye(4)}
    inverse = np.linalg.inv(frames[drawn_in])
    boxes = BOXES.copy()
    boxes[:, :3] = BOXES[:, :3] @ inverse[:3, :3].T + inverse[:3, 3]
    boxes[:, 6] += np.arctan2(inverse[1, 0], inverse[0, 0])
    (write_labelled(tmp_path, boxes=boxes, frames="a") / "points/a.npy").unlink()
    del frames["vehicle"]
    for name, mounting in frames.items():
        (tmp_path / "points" / name).mkdir()
        xyz = (cloud()[:, :3] - mounting[:3, 3]) @ mounting[:3, :3]
        np.save(tmp_path / f"points/{name}/a.npy", xyz)
    (tmp_path / "lidars.json").write_text(json.dumps({k: x.tolist() for k, x in frames.items()}))
    assert listed(convert(tmp_path)[0][0]) == EXPECTED


def test_a_box_follows_its_points_when_the_motion_is_taken_out(tmp_path):
    (write_drive(tmp_path, 2) / "map.geojson").unlink()
    path = min(tmp_path.glob("points/*"))
    raw = np.load(path)
    late = raw[(raw["t"] > 0.9e8) & (raw["z"] > 0) & (raw["y"] > -4)]  # on the wall
    centre = [late[axis].mean() for axis in "xyz"]
    (tmp_path / "labels").mkdir()
    (tmp_path / f"labels/{path.stem}.txt").write_text("{} {} {} 0.6 3 3 0 wall".format(*centre))
    train, _ = convert(tmp_path)
    assert abs(centre[0] - WALL_X) > 1.5 and abs(train[0].boxes["wall"][0, 0] - WALL_X) < 0.1


def _changed(columns, values):
    boxes = BOXES.copy()
    boxes[:, columns] = values
    return boxes


MISTAKES = {
    "z is the bottom's": _changed(2, BOXES[:, 2] - BOXES[:, 5] / 2),
    "z is the centre's": _changed(2, BOXES[:, 2] + BOXES[:, 5] / 2),
    "yaw is in degrees": _changed(6, np.degrees(BOXES[:, 6])),
    "yaw is in radians": _changed(6, np.radians(BOXES[:, 6])),
    "turns the other way": _changed(6, -BOXES[:, 6]),
    "sizes are swapped, or": _changed([3, 4], BOXES[:, [4, 3]]),
    "sizes are swapped": _changed([3, 5], BOXES[:, [5, 3]]),
    "Give them in metres": _changed([0, 1], 100 * BOXES[:, :2]),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named_and_its_dataset_refused(cause, command, tmp_path):
    write_labelled(tmp_path, boxes=MISTAKES[cause])
    with pytest.raises(UserError, match=cause):
        convert(tmp_path)
    status, said = command("inspect", tmp_path)
    assert status == 1 and "[boxes]" in said and cause in said and not (tmp_path / "out").exists()


def test_degrees_are_named_in_kittis_angle_too(tmp_path):
    boxes = _changed(6, -np.degrees(-BOXES[:, 6] - np.pi / 2) - np.pi / 2)
    with pytest.raises(UserError, match="yaw is in degrees"):
        convert(write_labelled(tmp_path, "kitti_benchmark", boxes))


def test_a_hidden_object_is_named_but_no_fault_and_boxes_are_drawn(command, tmp_path):
    convert(write_labelled(tmp_path, points=cloud(BOXES[:3])))
    status, said = command("inspect", tmp_path / "out/train.jsonl", "--picture", tmp_path / "a.png")
    assert status == 0 and "a.npy: Car at (-6.0, -5.0, -1.1)" in said and "4, in 1 labelled" in said
    red, _, blue = np.asarray(Image.open(tmp_path / "a.png").convert("RGB"), int).T
    assert (blue - red > 50)[: int(0.8 * len(red))].sum() > 1000  # the cars, left of the legend


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff# by hand\r\n\r\n{ROW}  \r\n",
        ROW.replace(" ", ";").replace(".", ","),
        "class,yaw,x,y,z,w,l,h\nCar,0.6,10,4,-1,1.8,4.4,1.6",
    ],
)
def test_text_as_people_save_it(text, tmp_path):
    (write_labelled(tmp_path) / "labels/a.txt").write_bytes(text.encode())
    assert listed(convert(tmp_path)[0][0]) == {"Car": EXPECTED["Car"][:1]}


@pytest.mark.parametrize(
    "file, text, cause",
    [
        ("a.txt", "0 0.5 0.5 0.1 0.1", r"a\.txt: each line must be x y z"),
        ("a.txt", "Car", "each line must be"),
        ("a.txt", f"{ROW}\n{ROW[3:]}", "line 2"),
        ("a.txt", ROW.replace("4.4", "0"), "the sizes above 0"),
        ("a.txt", ROW.replace("0.6", "nan"), "must be numbers"),
        ("a.txt", WRITERS["kitti"]("Car", BOXES[0]), r"calib.a\.txt.*kitti_untransformed"),
        ("a.txt", ROW.replace("Car", "CAR"), "classes 'CAR' and 'Car'; merge them"),
        ("a.txt", f"{ROW},checked", "with no comma"),
        ("b.json", "[]", "label one frame"),
        ("a.json", "{}", "neither SUSTechPOINTS'"),
        ("a.json", '[{"obj_type": "Car", "psr": {}}]', r"a\.json: a Car has the centre"),
        ("a.json", json.dumps([sustech(None, BOXES[0])]), "must be a name"),
        ("a.json", json.dumps([{"name": "a", "vertices": np.eye(8, 3).tolist()}]), "not a box's"),
    ],
)
def test_a_bad_file_is_refused(file, text, cause, tmp_path):
    (write_labelled(tmp_path) / "labels/a.txt").unlink()
    (tmp_path / "labels" / file).write_text(text)
    with pytest.raises(UserError, match=cause):
        convert(tmp_path)


def test_only_an_index_with_box_classes_has_boxes(tmp_path):
    header = {"format": "mmvoxel-index", "version": 2, "classes": []}
    sample = {"token": "a", "points": "a.npy", "boxes": {"car": [[1, 2, 3]]}}
    path = tmp_path / "train.jsonl"
    path.write_text(f"{json.dumps(header)}\n{json.dumps(sample)}")
    assert Index(path)[0].boxes is None
    path.write_text(f"{json.dumps({**header, 'box_classes': ['car']})}\n{json.dumps(sample)}")
    with pytest.raises(UserError, match=r"line 2: the boxes of 'car' .* 7 finite numbers"):
        Index(path)[0]


def test_the_simulators_boxes_hold_its_cars(command, tmp_path):
    train = Index(simulated.convert(tmp_path, 4, 1, workers=1)[0])
    for position in range(4):
        points, inside = held(train, position)
        is_car = points[:, 2] > 0.3
        assert (~inside.any(0) & is_car).sum() <= 4 + 0.02 * is_car.sum()
    assert sum(len(each.boxes["car"]) for each in train) >= 3
    status, said = command("inspect", train.path)
    assert status == 0 and "hold no points" not in said


@pytest.mark.parametrize("kind, is_cut", [("kitti_benchmark", True), ("openpcdet", False)])
def test_clouds_are_cut_to_the_view_that_kitti_labels(kind, is_cut, tmp_path):
    ahead = BOXES.copy()
    ahead[:, :2] = [[8 + 7 * at, at] for at in range(len(ahead))]
    behind = ahead * [-1, 1, 1, 1, 1, 1, 1]
    points = cloud(np.concatenate([ahead, behind]))
    train, _ = convert(write_labelled(tmp_path, kind, ahead, points=points))
    kept = SweepReader(train.root, train.reader).read(train[0].frame)
    is_seen = np.abs(np.degrees(np.arctan2(points[:, 1], points[:, 0]))) < 40.7
    assert abs(len(kept) - (is_seen.sum() if is_cut else len(points))) <= 2 < (~is_seen).sum()
    # Other data in KITTI's layout is labelled all around.
    train, _ = convert(write_labelled(tmp_path, kind, behind, points=points))
    assert len(SweepReader(train.root, train.reader).read(train[0].frame)) == len(points)
