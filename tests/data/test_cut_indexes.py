"""An index that ends early, at the end of a line."""

import json
import os
import shutil

import pytest

from drives import write_drive
from mmvoxel import MapDataset
from mmvoxel.data.datasets import custom

pytestmark = [pytest.mark.any_stack, pytest.mark.filterwarnings("ignore::UserWarning")]
BOX = [-9, -9, -3, 9, 9, 3]


def _rewrite(path, samples=None, **header):
    first, *lines = path.read_text().splitlines(keepends=True)
    changed = {key: x for key, x in {**json.loads(first), **header}.items() if x is not None}
    path.write_text(json.dumps(changed) + "\n" + "".join(lines[:samples]))


def _as_released(root):
    for name in ("train.jsonl", "val.jsonl"):
        _rewrite(root / name, sample_count=None, preparation=None)


def _count(root):
    return len(MapDataset(root, "train.jsonl", BOX, classes=[]))


@pytest.fixture(params=["simulated", "saved frames"])
def root(request, simulated_root, tmp_path):
    if request.param == "simulated":
        return shutil.copytree(simulated_root, tmp_path / "data")
    custom.convert(write_drive(tmp_path / "drive", 5), tmp_path / "data", workers=1)
    return tmp_path / "data"


@pytest.mark.parametrize("is_released", [False, True])
def test_it_is_refused_unless_its_header_says_so(root, is_released):
    if is_released:
        _as_released(root)
    assert _count(root) == 4
    _rewrite(root / "train.jsonl", 3)
    with pytest.raises(ValueError, match=r"was cut short.*sample_count"):
        _count(root)
    _rewrite(root / "train.jsonl", sample_count=3)
    assert _count(root) == 3


def test_a_cloud_that_an_earlier_conversion_left_is_no_sign_of_it(simulated_root, tmp_path):
    root = shutil.copytree(simulated_root, tmp_path / "data")
    _as_released(root)
    os.utime(
        shutil.copy(root / "points/train_000000.npy", root / "points/train_000004.npy"), (0, 0)
    )
    assert _count(root) == 4


def test_frames_that_a_split_by_place_left_out_are_no_sign_of_it(tmp_path):
    flags = dict(map_range=[-2, -2, 2, 3], split_by="place", workers=1)
    custom.convert(write_drive(tmp_path / "drive", 10), tmp_path, **flags)
    _as_released(tmp_path)
    splits = [
        MapDataset(tmp_path, x, [-1, -1, -3, 1, 1, 3], []) for x in ("train.jsonl", "val.jsonl")
    ]
    assert sum(map(len, splits)) < len(list(tmp_path.glob("mmvoxel-frames/*")))
