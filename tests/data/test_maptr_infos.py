import os
import pickle

import numpy as np
import pytest

from mmvoxel.data.dataset import MapDataset
from mmvoxel.data.datasets import maptr
from mmvoxel.data.index import Index

LINE = np.array([[0.0, 1], [2, 3]])
ANNOTATION = dict(divider=[LINE], ped_crossing=[], boundary=[LINE[:1]], centerline=[LINE])


def _save(root, name, content, *point_files, protocol=4):
    (root / name).write_bytes(pickle.dumps(content, protocol))
    for file in point_files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        np.float32([1, 0, 0, 9, 0]).tofile(root / file)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_nuscenes_infos_keep_their_polylines_and_sweeps(tmp_path, protocol):
    sweep = dict(
        data_path="./data/nuscenes/sweeps/LIDAR_TOP/b.pcd.bin",
        timestamp=np.int64(950_000),
        sensor2lidar_rotation=np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]),
        sensor2lidar_translation=np.array([0.0, 2, 0]),
    )
    info = dict(
        token="t",
        lidar_path="./data/nuscenes/samples/LIDAR_TOP/a.pcd.bin",
        timestamp=1_000_000,
        lidar2ego_rotation=[0.6, 0, 0, 0.8],
        lidar2ego_translation=[1, 0, 2],
        ego2global_rotation=[0.8, 0, 0, 0.6],
        ego2global_translation=[400, 1100, 0],
        sweeps=[sweep],
        annotation=ANNOTATION,
    )
    files = ("samples/LIDAR_TOP/a.pcd.bin", "sweeps/LIDAR_TOP/b.pcd.bin")
    _save(
        tmp_path,
        "nuscenes_map_infos_temporal_val.pkl",
        {"infos": [info]},
        *files,
        protocol=protocol,
    )
    maptr.convert(tmp_path, tmp_path / "out")
    item = MapDataset(tmp_path / "out", "val.jsonl", [-15, -30, -5, 15, 30, 3], sweeps=1)[0]
    np.testing.assert_allclose(item["points"], [[1, 0, 0, 9, 0], [0, 3, 0, 9, 0.05]], atol=1e-5)
    assert np.array_equal(item["polylines"].lines, [LINE])


def test_av2_infos_are_sorted_and_get_earlier_sweeps(tmp_path):
    files = {time: f"train/log/sensors/lidar/{time}.feather" for time in ("200", "100")}
    pose = dict(e2g_rotation=np.eye(3), e2g_translation=np.zeros(3), annotation=ANNOTATION)
    infos = [
        dict(token=t, timestamp=t, lidar_path=f"/old/{file}", **pose) for t, file in files.items()
    ]
    _save(tmp_path, "av2_map_infos_train.pkl", {"samples": infos})
    with pytest.raises(FileNotFoundError, match="--points-root"):
        maptr.convert(tmp_path, tmp_path / "out")
    _save(tmp_path, "av2_map_infos_train.pkl", {"samples": infos}, *files.values())
    first, second = Index(*maptr.convert(tmp_path, tmp_path / "out"))
    assert (first.token, second.sweeps[0].points) == ("100", files["100"])


def test_av2_infos_bring_their_cameras_and_need_no_lidar_files(tmp_path):
    image = "val/log/sensors/cameras/ring_front_center/90.jpg"
    extrinsics = np.array([[0.0, -1, 0, 0], [0, 0, -1, 2], [1, 0, 0, -1], [0, 0, 0, 1]])
    camera = dict(img_fpath=f"/old/{image}", intrinsics=np.diag([9.0, 9, 1]), extrinsics=extrinsics)
    camera.update(e2g_rotation=np.eye(3), e2g_translation=np.array([4.75, 0, 0]))
    info = dict(token="t", timestamp="100", lidar_path="/old/val/log/sensors/lidar/100.feather")
    info.update(e2g_rotation=np.eye(3), e2g_translation=np.array([5.0, 0, 0]))
    info.update(annotation=ANNOTATION, cams={"ring_front_center": camera})
    _save(tmp_path, "av2_map_infos_val.pkl", {"samples": [info]}, image)
    (found,) = Index(*maptr.convert(tmp_path, tmp_path / "out"))[0].cameras
    assert found.image == image and found.camera_to_ego[:3, 3].tolist() == [1, 0, 2]
    assert found.camera_to_lidar[:3, 3].tolist() == [0.75, 0, 2]

    del camera["intrinsics"]
    _save(tmp_path, "av2_map_infos_val.pkl", {"samples": [info]}, info["lidar_path"][5:])
    with pytest.warns(UserWarning, match="cameras are left out: 'intrinsics' is missing"):
        assert not Index(*maptr.convert(tmp_path, tmp_path / "out"))[0].cameras


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_only_plain_and_numpy_values_are_admitted(tmp_path):
    for value in (MakesAFolder(tmp_path / "made"), np.array([{}])):
        _save(tmp_path, "infos.pkl", {"infos": [value]})
        with pytest.raises(ValueError, match=r"infos\.pkl is not .* plain and numpy values"):
            maptr.convert(tmp_path / "infos.pkl", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["infos.pkl"]
