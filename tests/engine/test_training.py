import shutil

import numpy as np
import pytest

from mmvoxel.engine.train import check_before_training, forget_foreign_best
from mmvoxel.hosts.config import load_map_config
from training_runs import tiny_config


def test_resuming_elsewhere_spares_the_first_runs_best_checkpoint():
    for work_dir, kept in (("runs/a", 2), ("runs/b", 0)):
        notes = {"best_ckpt": "runs/a/best.pth", "best_score": 0.5}
        forget_foreign_best(notes, work_dir)
        assert len(notes) == kept


def test_training_stops_at_once_when_no_sample_has_a_point_in_range(simulated_root, tmp_path):
    root = shutil.copytree(simulated_root, tmp_path / "data")
    for path in root.glob("points/*"):
        np.save(path, np.load(path) + np.array([400, 1100, 0, 0]))
    with pytest.raises(ValueError, match=r"none of the 4 .*train_000000\.npy: .* world"):
        check_before_training(load_map_config(str(tiny_config(tmp_path)), data_root=str(root)))
