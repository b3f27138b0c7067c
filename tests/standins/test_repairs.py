import importlib
import re
import sys

import numpy as np
import pytest
import torch

from mmvoxel.standins import TARGETS
from mmvoxel.standins.repair import ON_THE_CPU, Repair, wrap
from mmvoxel.standins.repairs import REPAIRS
from mmvoxel.standins.runner_checkpoints import read_for_runner
from support import ROOT, python
from training_runs import HOST

REPORT = """
import sys, numpy, mmdet3d, mmdet.models.losses as losses
from mmvoxel.standins.repairs import _started
kitti = sys.modules.get("mmdet3d.core.evaluation.kitti_utils.rotate_iou")
print("long" in vars(numpy), bool(kitti), hasattr(losses.FocalLoss.forward, "__wrapped__"), end=" ")
print(*sorted(each.function.__name__ for each in _started))
"""


@pytest.mark.any_stack
def test_every_repair_names_its_library_and_says_what_it_does():
    assert len(REPAIRS) > 10
    for each in REPAIRS:
        assert re.fullmatch(r"\w+(>=[\d.]+)?(,?<[\d.]+)?", each.library)
        assert each.function.__doc__ and each.target in ("", ON_THE_CPU, *TARGETS)


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Imports a library of version 1.10.0rc1."""
    (tmp_path / "aged.py").write_text("__version__ = '1.10.0rc1'\ndef answer(): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda: importlib.import_module("aged")
    sys.modules.pop("aged", None)


def _add_one(module):
    wrap(module, "answer", lambda original: original() + 1)


@pytest.mark.parametrize("is_imported", [False, True])
@pytest.mark.parametrize(
    "versions, answer", [("", 2), (">=1.9", 2), (">=1.10,<2", 2), (">=1.11", 1), ("<1.10", 1)]
)
def test_a_repair_applies_to_its_versions_whenever_they_are_imported(
    library, is_imported, versions, answer
):
    if is_imported:
        library()
    with Repair(f"aged{versions}")(_add_one).start():
        assert ("aged" in sys.modules) == is_imported
        assert library().answer() == answer


def test_a_repair_waits_no_longer_than_its_block(library):
    with Repair("aged")(_add_one).start():
        pass
    assert library().answer() == 1


def test_a_generator_runs_around_the_import(library):
    seen = []

    def watch():
        seen.append(hasattr(sys.modules["aged"], "answer"))
        yield
        seen.append(hasattr(sys.modules["aged"], "answer"))

    with Repair("aged")(watch).start():
        library()
    assert seen == [False, True]


def test_a_library_is_supplied_only_if_it_is_absent(library):
    def supply(module):
        module.answer = lambda: 0

    with Repair("aged", if_absent=True)(supply).start():
        assert library().answer() == 1
    with Repair("never_made", if_absent=True)(supply).start():
        assert sys.modules.pop("never_made").answer() == 0


@pytest.mark.needs("numba")
@pytest.mark.slow
def test_numbas_errors_import_from_their_old_place(tmp_path):
    (tmp_path / "old.py").write_text("from numba.errors import NumbaPerformanceWarning")
    python("-m", "mmvoxel", "run", "--replace", "torch_scatter", tmp_path / "old.py")


@pytest.mark.needs("mmdet3d")
@pytest.mark.only_on("mmcv1", "lite")
@pytest.mark.slow
def test_run_and_train_make_the_same_repairs(tmp_path):
    (tmp_path / "report.py").write_text(REPORT)
    by_run = python("-m", "mmvoxel", "run", "--replace", "mmcv", tmp_path / "report.py")
    config = ROOT / f"configs/{HOST}/detectors/second.py"
    loading = f"from mmvoxel.train.config import *; apply_flags(read_config('{config}'))"
    by_train = python("-c", loading + REPORT)
    assert by_run.splitlines()[-1] == by_train.splitlines()[-1]
    assert by_run.splitlines()[-1].startswith("True True True ")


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


@pytest.mark.needs("mmengine")
@pytest.mark.any_stack
@pytest.mark.slow
def test_a_runner_opens_a_checkpoint_with_numpy_values(tmp_path):
    torch.save({"meta": {"best": np.float64(0.25)}}, tmp_path / "last.pth")
    code = "from mmengine.runner import CheckpointLoader as C; print(C.load_checkpoint('last.pth'))"
    (tmp_path / "load.py").write_text(code)
    said = python("-m", "mmvoxel", "run", "--replace", "torch_scatter", "load.py", cwd=tmp_path)
    assert "{'best': 0.25}" in said
