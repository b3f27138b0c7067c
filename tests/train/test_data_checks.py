import shutil

import numpy as np
import pytest

from mmvoxel.train.config import load_index_task
from training_runs import tiny_config


def test_training_stops_at_once_when_no_sample_has_a_point_in_range(simulated_root, tmp_path):
    root = shutil.copytree(simulated_root, tmp_path / "data")
    for path in root.glob("points/*"):
        np.save(path, np.load(path) + np.array([400, 1100, 0, 0]))
    with pytest.raises(ValueError, match=r"none of the 4 .*train_000000\.npy: .* world"):
        load_index_task(tiny_config(tmp_path), data_root=str(root)).check_data()
