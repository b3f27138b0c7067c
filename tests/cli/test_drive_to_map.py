"""The commands of docs/drive-to-map.md, on a short bag that holds only clouds."""

import json
import re

import numpy as np
import pytest

from mmvoxel.io.lanelet2 import read_lanelet2
from street_drives import cloud, write_street
from support import ROOT
from training_runs import Command

pytestmark = [pytest.mark.slow, pytest.mark.any_stack, pytest.mark.needs("kiss_icp", "rosbags")]


def test_the_guide_goes_from_clouds_to_a_scored_map(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_street(tmp_path, {at: cloud(at) for at in range(6)}).rename("drive.bag")
    lines = {
        "divider": [[[-40, 2, -1.8], [60, 2, -1.8]]],
        "ped_crossing": [[[x, y, -1.8] for x, y in [(9, -4), (13, -4), (13, 6), (9, 6), (9, -4)]]],
        "boundary": [[[-40, -5, -1.8], [60, -5, -1.8]]],
    }
    (tmp_path / "lines.geojson").write_text(json.dumps(lines))
    guide = (ROOT / "docs/drive-to-map.md").read_text().partition("## Results")[0]
    (config,) = re.findall(r"```python\n(.*?)```", guide, re.S)
    (tmp_path / "mine.py").write_text(config)
    commands = re.findall(r"mmvoxel (.*)", "".join(re.findall(r"```bash(.*?)```", guide, re.S)))
    # After one epoch the model is sure of nothing.
    shorter = {"train": ["--cfg-options", "train_cfg.max_epochs=1"], "predict": ["--score-thr", 0]}
    shorter["fuse"] = ["--score-thr", 0.01]
    for name, *words in (each.replace("epoch_24", "epoch_1").split() for each in commands):
        said = Command(name, *words, *shorter.get(name, ())).wait()
    assert name == "evaluate" and re.search(r"\ndivider +1 ", said)
    found = read_lanelet2(tmp_path / "autoware/lanelet2_map.osm", False)
    points = np.vstack([line for each in found.features for line in each.lines])
    assert points.shape[1] == 3 and np.abs(points[:, :2] - [6, 0]).max() < 40
    assert len(found.features) == len(
        json.loads((tmp_path / "map.geojson").read_text())["features"]
    )
