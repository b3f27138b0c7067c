import re

import pytest
import torch

from mmvoxel.standins import repairs
from mmvoxel.standins.runner_checkpoints import read_for_runner
from mmvoxel.standins.targets import TARGETS
from support import ROOT, python
from training_runs import HOST

REPORT = """
import sys, numpy
from mmvoxel.standins.replacement import _repaired
print(hasattr(numpy, "long"), *sorted(each.__name__ for each in _repaired))
"""


@pytest.mark.any_stack
def test_every_repair_names_versions_that_a_stack_has():
    assert {each for target in TARGETS.values() for each in target.repairs} <= {*repairs.TESTED_ON}
    stacks = "".join(
        x.read_text() for x in [*ROOT.glob("requirements/*"), *ROOT.glob("scripts/*.sh")]
    )
    pinned = {" ".join(each) for each in re.findall(r"([\w-]+)==([\w.]+)", stacks)}
    others = {"Python 3.8", "Python 3.11", "MapTR e03f097", "MIT's BEVFusion"}
    others |= {"OpenPCDet 8caccce", "onedl-mmcv 2.3.6"}
    assert {x for each in repairs.TESTED_ON.values() for x in each.split(", ")} <= pinned | others


@pytest.mark.needs("mmdet3d")
@pytest.mark.only_on("mmcv1", "lite")
@pytest.mark.slow
def test_run_and_train_make_the_same_repairs(tmp_path):
    (tmp_path / "report.py").write_text(REPORT)
    by_run = python("-m", "mmvoxel", "run", "--replace", "mmcv", tmp_path / "report.py")
    config = ROOT / f"configs/{HOST}/detectors/second.py"
    loading = f"from mmvoxel.train.config import *; apply_flags(read_config('{config}'))"
    by_train = python("-c", loading + REPORT)
    expected = "True h3dnet_sum kitti_overlaps negative_background numpy_aliases own_checkpoints"
    assert by_run.splitlines()[-1] == by_train.splitlines()[-1] == expected


@pytest.mark.needs("mmengine")
def test_a_checkpoint_with_a_one_cycle_schedule_opens_and_resumes(tmp_path):
    from mmengine.optim import OneCycleLR

    def schedule():
        return OneCycleLR(torch.optim.SGD([torch.ones(1, requires_grad=True)], 1), 1, 9)

    first, resumed = schedule(), schedule()
    first.step()
    torch.save({"param_schedulers": [first.state_dict()]}, tmp_path / "saved.pth")
    resumed.load_state_dict(*read_for_runner(tmp_path / "saved.pth")["param_schedulers"])
    first.step()
    resumed.step()
    assert resumed.get_last_value() == first.get_last_value() != schedule().get_last_value()
