import errno
import json
import pickle
import shutil
import tempfile

import numpy as np
import pytest
from benchmarks.workloads import WORKLOADS
from PIL import Image

from mmvoxel import read_points
from mmvoxel.data.index import Index
from support import DATA, OUTSIDE, RANGE, ROOT, SIZE, A, B, C, cloud

GRID_FLAGS = ("--voxel-size", *SIZE, "--range", *RANGE)
DEMO = ROOT / "configs/mmengine/maptrv2_lidar_demo.py"
SCAN = WORKLOADS["second"].recording.simulate().numpy()[::23][:5000]


def test_the_figures_of_a_file(command, tmp_path):
    np.save(tmp_path / "a.npy", cloud(A, A, A, B, C, OUTSIDE, (np.nan, 0, 0)).numpy())
    caps = ("--max-num-points", 2, "--max-voxels", 2)
    status, said = command("inspect", tmp_path / "a.npy", *GRID_FLAGS, *caps, "--json")
    (report,) = json.loads(said)["datasets"]
    names = ["points", "not_finite", "in_range", "voxels", "over_max_voxels", "over_max_num_points"]
    assert (status, [report[name] for name in names]) == (0, [7, 1, 5, 3, 1, 1])
    assert report["suggested"] == dict(max_voxels=1000, max_num_points=3)


@pytest.mark.needs("data")
def test_a_real_cloud(command):
    status, said = command("inspect", DATA / "nuscenes/ten_sweeps.float16.bin", *GRID_FLAGS)
    assert status == 0 and "271,156" in said and "60,044" in said and "No problem" in said


def test_each_bad_file_is_listed_and_the_first_is_drawn(command, tmp_path):
    SCAN.tofile(tmp_path / "sound.bin")
    np.save(tmp_path / "a $x^$.npy", SCAN * 1000)
    (tmp_path / "cut.pcd").write_text("VERSION 0.7\n")
    (tmp_path / "LICENSE-data.txt").write_text("Not\npoints\n")
    (tmp_path / "empty.bin").write_bytes(b"")
    flags = (*GRID_FLAGS, "--picture", tmp_path / "top.png")
    status, said = command("inspect", tmp_path, *flags, "--json")
    kinds = [each["problem"]["kind"] for each in json.loads(said)["datasets"][0]["bad_samples"]]
    assert (status, kinds) == (1, ["units", "file", "empty"])
    assert min(Image.open(tmp_path / "top.png").size) > 300
    status, said = command("inspect", tmp_path / "sound.bin", "--load-dim", 5, *flags)
    assert status == 1 and "[columns]" in said and "--load-dim 4" in said


@pytest.mark.parametrize("cut, kind", [(16, "columns"), (6, "file")])
def test_a_wrong_width_is_told_from_a_truncated_file(command, tmp_path, cut, kind):
    (tmp_path / "a.bin").write_bytes(SCAN.tobytes()[:-cut])
    assert f"[{kind}]" in command("inspect", tmp_path / "a.bin", "--load-dim", 5)[1]


def test_a_blank_intensity_column_is_a_problem(command, tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,intensity\n1,2,3,\n4,5,6,\n")
    status, said = command("inspect", tmp_path / "a.csv")
    assert status == 1 and "No point has a finite intensity" in said
    assert command("inspect", tmp_path / "a.csv", "--columns", "x", "y", "z")[0] == 0


@pytest.mark.needs("mmengine")
def test_our_own_config(command, simulated_root, tmp_path):
    root = shutil.copytree(simulated_root, tmp_path / "data")
    assert command("inspect", DEMO, "--data-root", root)[0] == 0
    np.save(root / "points/val_000001.npy", SCAN + 9000)
    status, said = command("inspect", DEMO, "--data-root", root)
    assert status == 1 and "Problems in 1 of 3" in said and "val_000001.npy [frame]" in said


@pytest.mark.parametrize("load_dim", [4, 5])
@pytest.mark.parametrize("layout", ["maptr", "mmdet3d 1.0", "mmdet3d 1.4"])
def test_a_hosts_config(command, tmp_path, layout, load_dim):
    (tmp_path / "training/velodyne").mkdir(parents=True)
    SCAN.tofile(tmp_path / "training/velodyne/0.bin")
    layer = dict(voxel_size=SIZE, point_cloud_range=RANGE, max_num_points=5, max_voxels=(7, 9))
    pipeline = [dict(type="LoadPointsFromFile", load_dim=load_dim)]
    dataset = dict(data_root=str(tmp_path), ann_file=f"{tmp_path}/infos.pkl", pipeline=pipeline)
    config = dict(model=dict(voxel_layer=layer), data=dict(train=dict(dataset=dataset)))
    if layout == "maptr":
        infos = {"infos": [dict(lidar_path="training/velodyne/0.bin", annotation={"divider": []})]}
        config["model"] = dict(lidar_encoder=dict(voxelize=layer))
    elif layout == "mmdet3d 1.0":
        infos = [dict(point_cloud=dict(velodyne_path="elsewhere/0.bin"))]
        dataset.update(split="training", pts_prefix="velodyne")
    else:
        infos = {"data_list": [dict(lidar_points=dict(lidar_path="0.bin"))]}
        dataset.update(ann_file="infos.pkl", data_prefix=dict(pts="training/velodyne"))
        config["train_dataloader"] = config.pop("data")["train"]
    (tmp_path / "infos.pkl").write_bytes(pickle.dumps(infos))
    (tmp_path / "host.py").write_text("\n".join(f"{key} = {x!r}" for key, x in config.items()))
    status, said = command("inspect", tmp_path / "host.py", "--split", "train")
    assert "7 drops" in said and status == ("--load-dim 4" in said) == (load_dim == 5)


@pytest.mark.parametrize(
    "factor, scale, status", [(1, 0.25, 0), (1 / 255, 0.25, 1), (1 / 255, 60, 0), (257, 0.25, 1)]
)
def test_intensities_that_the_scale_does_not_fit(
    command, simulated_root, tmp_path, factor, scale, status
):
    index = Index(shutil.copytree(simulated_root, tmp_path / "data") / "val.jsonl")
    for path in (index.root / each.frame.points for each in index):
        points = read_points(path, **index.reader)
        points[:, 3] *= factor
        np.save(path, points) if path.suffix == ".npy" else points.astype(
            index.reader["dtype"]
        ).tofile(path)
    words = "--split", "val", "--cfg-options", f"dataset.intensity_scale={scale}"
    found, said = command("inspect", DEMO, "--data-root", index.root, *words)
    assert found == status == ("[intensity]" in said)


def test_a_full_disk_is_named_behind_another_error(command, monkeypatch):
    def write_temporary_file(*args, **options):
        try:
            raise OSError(errno.ENOSPC, "No space left on device")
        finally:
            raise UnboundLocalError("temp_config_file")

    monkeypatch.setattr(tempfile, "NamedTemporaryFile", write_temporary_file)
    assert command("inspect", DEMO) == (1, "error: the disk is full; free some space")
