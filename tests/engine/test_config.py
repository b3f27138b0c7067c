import numpy as np
import pytest

from mmvoxel.engine.config import build_dataset, build_model, parse_options
from mmvoxel.hosts.config import load_map_config
from support import ROOT
from training_runs import HOST, tiny_config


@pytest.mark.parametrize("path", sorted(ROOT.glob(f"configs/{HOST}/*.py")), ids=lambda x: x.stem)
def test_every_shipped_model_builds(path):
    config = load_map_config(str(path))
    x_min, y_min, _, x_max, y_max, _ = config.point_cloud_range
    cells = np.array([y_max - y_min, x_max - x_min]) / config.model.bev_resolution
    assert build_model(config).bev_size == pytest.approx(cells)


@pytest.mark.parametrize(
    "place",
    [
        "model",
        "model.head",
        "model.neck",
        "model.loss",
        "model.lidar_encoder",
        "model.lidar_encoder.voxelize",
        "model.lidar_encoder.backbone",
        "dataset",
        "data.train.augment",
    ],
)
def test_a_misspelt_setting_is_named_with_the_known_ones(simulated_root, tmp_path, place):
    with pytest.raises(ValueError, match=r"unknown setting 'widht'; it takes \w+, "):
        config = load_map_config(str(tiny_config(tmp_path)), [f"{place}.widht=1"], simulated_root)
        build_model(config)
        build_dataset(config, "train")


def test_options_are_read_as_mmdet3d_reads_them():
    found = parse_options(["a=1e-3", "b=[x,y z]", "c=1,2", "d=None", "e=/a b/c=d", "f=(1,(2,3))"])
    assert list(found.values()) == [0.001, ["x", "y z"], [1, 2], None, "/a b/c=d", (1, (2, 3))]
