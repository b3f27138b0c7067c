"""A model remembers how its input was made: from a bag, through its index, to prediction."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bag_files import bag_path, pose, records, writing_bag
from drives import START, STRIPE_Y, sweep, vehicle_at, write_drive
from mmvoxel.data.datasets import custom
from mmvoxel.data.index import Index
from mmvoxel.data.preparation import Preparation
from mmvoxel.data.recordings.as_trained import frames_as_trained
from mmvoxel.errors import InputError
from mmvoxel.predict import LivePredictor, MapPredictor
from mmvoxel.train.checkpoints import RECORD, read_checkpoint, record_of
from mmvoxel.train.config import load_index_task
from training_runs import HOST, Command, refusal, tiny_config, train

pytestmark = [pytest.mark.any_stack, pytest.mark.filterwarnings("ignore::UserWarning")]
FRAMES = 5
TILT = pose(pitch=0.26)
LIDARS = {"/top": (pose(0.5, 0, 0.2, 0, 0.26), 0), "/left": (pose(0, 0.8, 0, 0.4), 0.03)}
COLUMNS = ["x", "y", "z", "reflectivity"]
POSE_TIMES = np.arange(-5, 5 * FRAMES + 10) / 50
OWN_DATA = """
point_cloud_range = [-24.0, -12.0, -3.0, 24.0, 12.0, 1.0]
map_classes = ["lane"]
dataset = dict(sweeps=2, remove_close=1.0, intensity_scale="auto")
data["train"] = dict(augment=None)
"""


def _raw(topic, frame):
    """Its intensities say nothing. Its reflectivities run from 9 to 845, as an Ouster's may."""
    mounting, delay = LIDARS[topic]
    points, offsets = sweep(frame / 10 + delay, mounting)
    paint = np.where(points[:, 3] > 50, 845, 9 + np.arange(len(points)) % 200)
    points[:, 3] = 1
    more = {"reflectivity": np.uint16(paint), "t": np.uint32(offsets * 1e9)}
    return records(points, **more), START + round((frame / 10 + delay) * 1e9)


def _top_pose(seconds):
    return vehicle_at(seconds) @ LIDARS["/top"][0]


def _untrained(config, out, *options):
    """A checkpoint with the record that training gives it."""
    task = load_index_task(config, options).completed({})
    meta = {RECORD: record_of(task)}
    torch.save({"state_dict": task.build_model().state_dict(), "meta": meta}, out)
    return config, out


def _own_config(folder, data):
    config = tiny_config(folder, data)
    config.write_text(config.read_text() + OWN_DATA)
    return config


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remembered")
    with writing_bag(folder / "bag", "mcap") as bag:
        for topic, (mounting, _) in LIDARS.items():
            bag.tf("/tf_static", 0, "base_link", topic[1:], mounting)
            for frame in range(FRAMES):
                points, stamp = _raw(topic, frame)
                bag.cloud(topic, stamp, topic[1:], points)
        for seconds in POSE_TIMES:
            bag.tf("/tf", START + round(seconds * 1e9), "map", "base_link", vehicle_at(seconds))
    path, lines, data = bag_path(folder / "bag", "mcap"), folder / "map.geojson", folder / "data"
    lines.write_text(json.dumps({"lane": [[[-40, STRIPE_Y], [60, STRIPE_Y]]]}))
    flags = dict(lidar_topics=list(LIDARS), columns=COLUMNS)
    custom.convert(path, data, val_share=0, workers=1, map_file=lines, **flags)
    config = _own_config(folder, data)
    dataset = load_index_task(config).completed({}).build_dataset("train")
    return SimpleNamespace(
        bag=path,
        lines=lines,
        data=data,
        model=_untrained(config, folder / "model.pth"),
        inputs=[dataset[at]["points"].numpy() for at in range(FRAMES)],
    )


def _inputs_to(predictor):
    """A list that gets each cloud that the model is given."""
    seen, branch = [], predictor._predictor.model.lidar_branch
    branch.register_forward_pre_hook(lambda module, given: seen.append(given[0][0].cpu().numpy()))
    return seen


def _frame(number, **changed):
    sweeps = {topic: _raw(topic, number) for topic in LIDARS}
    return {
        "cloud": {topic: points for topic, (points, _) in sweeps.items()},
        "time": {topic: stamp / 1e9 for topic, (_, stamp) in sweeps.items()},
        "pose": _top_pose(number / 10),
        **changed,
    }


def _assert_same_clouds(found, expected, metres=1e-4):
    assert len(found) == len(expected)
    for each in zip(found, expected):
        np.testing.assert_allclose(*each, rtol=0, atol=metres)


def test_the_record_goes_from_the_index_into_the_checkpoint(drive):
    record = read_checkpoint(drive.model[1]).preparation
    assert record.as_json() == Index(drive.data / "train.jsonl").preparation.as_json()
    assert record.reader == {"columns": COLUMNS} and record.deskewed
    assert [(x.name, x.timing["column"]) for x in record.lidars] == [("/top", "t"), ("/left", "t")]
    np.testing.assert_allclose(record.levelling, TILT, atol=0.005)


def test_raw_sweeps_give_the_model_what_trainings_loader_does(drive):
    live = LivePredictor(*drive.model)
    seen, poses = _inputs_to(live), list(POSE_TIMES)
    for number in range(FRAMES):
        while poses and poses[0] < number / 10 + 0.15:  # until the last sweep has ended
            live.add_pose(_top_pose(poses[0]), START / 1e9 + poses.pop(0))
        live(**_frame(number, pose=None))
    assert len(np.unique(seen[-1][:, 4].round(3))) == 3
    _assert_same_clouds(seen, drive.inputs)


def test_with_one_pose_a_frame_the_motion_is_carried_on(drive):
    live = LivePredictor(*drive.model)
    seen = _inputs_to(live)
    with pytest.warns(UserWarning, match="One pose shows no motion"):
        live(**_frame(0))
    for number in range(1, FRAMES):
        frame = _frame(number)
        frame["cloud"] = {k: {x: v[x] for x in v.dtype.names} for k, v in frame["cloud"].items()}
        live(**frame)
    _assert_same_clouds(seen[3:], drive.inputs[3:], metres=0.03)


def test_predict_reads_a_bag_as_create_data_did(drive):
    for source in (drive.bag, drive.data / "train.jsonl"):
        predictor = MapPredictor(*drive.model)
        seen = _inputs_to(predictor)
        list(predictor.predict_dataset(source))
        _assert_same_clouds(seen, drive.inputs)


def test_an_ousters_intensities_need_no_scale(drive):
    assert 15 < np.quantile(drive.inputs[2][:, 3], 0.99) < 60
    assert read_checkpoint(drive.model[1]).weight_settings["intensity_scale"] < 0.25


def _scaled(frame, factor):
    for points in frame["cloud"].values():
        points["reflectivity"] = points["reflectivity"] * factor
    return frame


def _without(field):
    frame = _frame(2)
    top = frame["cloud"]["/top"]
    frame["cloud"]["/top"] = {name: top[name] for name in top.dtype.names if name != field}
    return frame


def test_live_input_that_does_not_fit_is_refused_and_forgotten(drive):
    live, undisturbed = LivePredictor(*drive.model), LivePredictor(*drive.model)
    for each in (live, undisturbed):
        each(**_frame(0)), each(**_frame(1))
    top, in_millimetres = _raw("/top", 2)[0], _top_pose(0.2) * [1, 1, 1, 1000]
    in_millimetres[3, 3], plain = 1, np.column_stack([top[name] for name in COLUMNS])
    for frame, cause in [
        (_scaled(_frame(2), 7), "99% of its intensities stay within"),
        (_scaled(_frame(2), 1 / 7), "99% of its intensities stay within"),
        (_frame(2, cloud=plain[:, :3]), "has no intensities"),
        (_frame(2, cloud=plain * [1000, 1000, 1000, 1]), "look like millimetres"),
        (_frame(2, pose=in_millimetres), "give it in metres"),
        (_without("reflectivity"), "no column 'reflectivity'"),
        (_without("t"), "motion out by 't'"),
        (_frame(2, cloud=top), r"the lidars \['/top', '/left'\]"),
        (_frame(2, time={"/top": START / 1e9 + 0.2}), "'/left': time has no entry"),
    ]:
        with pytest.raises(ValueError, match=cause):
            live(**frame)
    assert live(**_frame(2), score_thr=0) == undisturbed(**_frame(2), score_thr=0)
    live(**_scaled(_frame(3), 0.5))  # as on a wet road
    with pytest.warns(UserWarning):  # a blocked lidar
        undisturbed(**_frame(3, cloud=np.array([[99.0, 0, 0, 9]])))
    with pytest.warns(UserWarning, match="no sweep from '/left'"):
        live(**_frame(4, cloud={"/top": _raw("/top", 4)[0], "/left": None}))


def test_another_lidars_scale_can_be_set(drive):
    scale = read_checkpoint(drive.model[1]).weight_settings["intensity_scale"] / 7
    options = f"dataset.intensity_scale={scale}", "ignore_mismatch=[intensity_scale]"
    live = LivePredictor(*drive.model, options=options)
    seen = _inputs_to(live)
    live(**_scaled(_frame(0), 7))
    np.testing.assert_allclose(seen[0][:, 3], drive.inputs[0][:, 3], rtol=1e-5)


@pytest.mark.parametrize(
    "flags, cause",
    [
        (dict(lidar_topics=["/top"]), "It has /top, but the model trained on /top, /left"),
        (dict(lidar_topics=["/left", "/top"]), "in that order"),
        (dict(columns=["x", "y", "z", "intensity"]), "stay within 1, but"),
    ],
)
def test_a_bag_that_is_read_another_way_is_refused(drive, flags, cause):
    with pytest.raises(ValueError, match=cause):
        list(MapPredictor(*drive.model).predict_dataset(drive.bag, **flags))


def test_test_refuses_a_dataset_of_other_columns(drive, tmp_path, command):
    flags = dict(lidar_topics=list(LIDARS), map_file=drive.lines, val_share=1, workers=1)
    custom.convert(drive.bag, tmp_path, **flags)
    status, said = command("test", *drive.model, "--data-root", tmp_path, "--work-dir", tmp_path)
    assert status == 1 and "with the same --columns" in said


def test_a_checkpoint_from_before_keeps_the_lidars_frame(drive, tmp_path):
    stored = torch.load(drive.model[1])
    stored["meta"][RECORD] = {"version": 1, "meaning": stored["meta"][RECORD]["meaning"]}
    torch.save(stored, tmp_path / "old.pth")
    predictor = MapPredictor(drive.model[0], tmp_path / "old.pth")
    seen = _inputs_to(predictor)
    next(predictor.predict_dataset(drive.bag, lidar_topics=list(LIDARS), columns=COLUMNS))
    levelled = seen[0][:, :3] @ Index(drive.data / "train.jsonl").preparation.levelling[:3, :3].T
    np.testing.assert_allclose(levelled, drive.inputs[0][:, :3], atol=1e-3)
    with pytest.raises(ValueError, match=r"are levelled, but the model's .* 15 degrees"):
        next(predictor.predict_dataset(drive.data / "train.jsonl"))


def _tilted_drive(tmp_path):
    """A folder whose points have no times, and its model."""
    root = write_drive(tmp_path / "drive")
    for at, path in enumerate(sorted(root.glob("points/*"))):
        points, _ = sweep(at / 10, TILT)
        np.save(path, records(points * [1, 1, 1, 0], reflectivity=points[:, 3]))
    (tmp_path / "mounting.json").write_text(json.dumps(TILT.tolist()))
    flags = dict(columns=COLUMNS, sensor_to_vehicle=tmp_path / "mounting.json")
    custom.convert(root, tmp_path / "data", val_share=0, workers=1, **flags)
    return root, _untrained(_own_config(tmp_path, tmp_path / "data"), tmp_path / "model.pth")


def test_a_bare_file_is_read_and_levelled_as_in_training(tmp_path):
    root, model = _tilted_drive(tmp_path)
    predictor, first = MapPredictor(*model), min(root.glob("points/*"))
    seen = _inputs_to(predictor)
    for cloud in (first, min(tmp_path.glob("data/*/*.npy")), sweep(0, TILT)[0]):
        predictor(cloud)
    expected = load_index_task(model[0]).completed({}).build_dataset("train")[0]["points"]
    _assert_same_clouds(seen, [expected] * 3)
    with pytest.raises(ValueError, match="ground is tilted by 15 degrees"):
        predictor(sweep(0)[0])
    with pytest.raises(ValueError, match=r"read with --sensor-to-vehicle mounting\.json"):
        next(predictor.predict_dataset(root))


def test_what_training_did_not_deskew_or_read_stays_so(tmp_path):
    root = write_drive(tmp_path / "drive")
    for path in root.glob("points/*"):
        points = np.load(path)
        points["intensity"] = 0
        np.save(path, points)
    custom.convert(root, tmp_path / "data", val_share=0, workers=1, no_deskew=True)
    model = _untrained(_own_config(tmp_path, tmp_path / "data"), tmp_path / "model.pth")
    predictor, dataset = MapPredictor(*model), load_index_task(model[0]).build_dataset("train")
    seen = _inputs_to(predictor)
    list(predictor.predict_dataset(write_drive(tmp_path / "with intensities")))
    _assert_same_clouds(seen, [dataset[at]["points"] for at in range(4)])


@pytest.mark.parametrize("factor, scale", [(1, 0.25), (1 / 255, None), (257, None)])
def test_an_index_from_before_keeps_its_scale_if_that_suits(
    simulated_root, tmp_path, factor, scale
):
    root = shutil.copytree(simulated_root, tmp_path / "data")
    for path in root.glob("points/*"):
        np.save(path, np.load(path).astype("f4") * np.float32([1, 1, 1, factor]))
    task = load_index_task(tiny_config(tmp_path, root), ["dataset.intensity_scale=auto"])
    train, val = (task.completed({}).build_dataset(split) for split in ("train", "val"))
    assert val.reader.intensity_scale == (scale or train.reader.intensity_scale)
    assert 10 < np.quantile(train[0]["points"][:, 3], 0.99) < 100


def test_a_bare_state_dict_with_no_index_has_no_scale_to_find(drive, tmp_path):
    torch.save(torch.load(drive.model[1])["state_dict"], tmp_path / "bare.pth")
    with pytest.raises(ValueError, match="does not record its intensity_scale"):
        MapPredictor(drive.model[0], tmp_path / "bare.pth", options=["data_root=elsewhere"])


@pytest.mark.parametrize(
    "option, cause",
    [("intensity_scale=1e-4", "too faint"), ("sweeps=2", "have no earlier sweeps")],
)
def test_training_refuses_settings_that_its_data_does_not_fit(
    simulated_root, tmp_path, option, cause
):
    config = tiny_config(tmp_path, simulated_root)
    with pytest.raises(ValueError, match=cause):
        load_index_task(config, [f"dataset.{option}"]).check_data()


@pytest.mark.parametrize(
    "stored", [{"lidars": [{}]}, {"levelling": [[2]]}, {"intensity": [1]}, {"reader": {"a": 1}}]
)
def test_a_damaged_record_is_refused(stored):
    with pytest.raises(ValueError, match="'preparation' cannot be read"):
        Preparation.from_json(stored)


@pytest.mark.slow
def test_training_keeps_the_record_and_resumes_only_on_such_data(drive, tmp_path):
    config, work = drive.model[0], tmp_path / "work"
    train(config, work, "--no-validate", "--cfg-options", "data.val.ann_file=train.jsonl")
    checkpoint, expected = read_checkpoint(work / "epoch_2.pth"), read_checkpoint(drive.model[1])
    assert checkpoint.preparation.as_json() == expected.preparation.as_json()
    assert checkpoint.weight_settings == expected.weight_settings and checkpoint.runner == HOST
    flags = dict(lidar_topics=["/top"], columns=COLUMNS, map_file=drive.lines, workers=1)
    custom.convert(drive.bag, tmp_path / "data", val_share=0, **flags)
    words = "--work-dir", work, "--resume", work / "epoch_1.pth", "--data-root", tmp_path / "data"
    assert "the model trained on /top, /left" in refusal("train", config, *words)


@pytest.mark.slow
@pytest.mark.needs("onnxruntime")
@pytest.mark.only_on("lite")
def test_export_checks_frames_as_training_read_them_and_keeps_the_record(tmp_path):
    import onnx

    root, model = _tilted_drive(tmp_path)
    words = "--out", tmp_path / "model.onnx", "--split", "--check", min(root.glob("points/*"))
    assert f"The frame '{START}': scores" in Command("export", *model, *words).wait()
    facts = {x.key: json.loads(x.value) for x in onnx.load(words[1]).metadata_props}
    assert facts["preparation"] == read_checkpoint(model[1]).preparation.as_json()


def test_a_merged_cloud_is_not_prepared_again(drive, tmp_path):
    predictor, merged = MapPredictor(*drive.model), drive.inputs[-1].copy()
    seen = _inputs_to(predictor)
    merged[:, 3] /= read_checkpoint(drive.model[1]).weight_settings["intensity_scale"]
    np.save(tmp_path / "merged.npy", merged)
    for cloud in (merged, tmp_path / "merged.npy"):
        predictor(cloud, merged=True)
    _assert_same_clouds(seen, [drive.inputs[-1]] * 2)


def test_a_recorded_layout_is_not_forced_on_a_file_that_shows_another(tmp_path):
    points = sweep(0, np.eye(4))[0][:, :4].astype(np.float32)
    points[: len(points) // 5 * 5].tofile(tmp_path / "four.bin")
    trained = Preparation(reader=dict(load_dim=5, dtype="float32"))
    with pytest.raises(InputError, match="give this file's own with --load-dim"):
        frames_as_trained(tmp_path / "four.bin", trained, False, False)
    assert frames_as_trained(tmp_path / "four.bin", trained, False, False, load_dim=4).samples
