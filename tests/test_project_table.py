"""The table of projects claims only what a run has shown."""

import argparse
import json
import runpy

import pytest

from support import ROOT

pytestmark = pytest.mark.any_stack
SCRIPT = runpy.run_path(str(ROOT / "docs/write_projects.py"))
PROJECT = dict(packages=[], config="small.py", commands=dict(train=["train.py {config} {work}"]))


def test_the_page_shows_the_records():
    projects = json.loads(SCRIPT["RECORDS"].read_text())
    remedy = "run: PYTHONPATH=plugin python docs/write_projects.py"
    assert SCRIPT["PAGE"].read_text() == SCRIPT["page"](projects), remedy


@pytest.mark.parametrize(
    "log, expected",
    [
        ("", (None, False, None)),
        ("loss_cls: 1.0, loss: 3.5\nloss_cls: 1.0, loss: 2.5\nNDS: 0.0", (2.5, True, None)),
        ("Epoch 0: [1.2s/it, loss=1.35e+03]", (1350, False, None)),
        ("lr: 1, loss: 3.5\nlr: 1, loss: nan", (None, False, None)),
        ("lr: 1, total: 3.5\nmAP: 0.1\n[rank0]: Traceback", (3.5, False, "train")),
    ],
)
def test_a_result_is_read_from_the_log(tmp_path, log, expected):
    (tmp_path / "Some.train.log").write_text(log)
    result = SCRIPT["read_result"]("Some", PROJECT, tmp_path, "CPU")
    assert (result["last_loss"], result["scores"], result["failed_stage"]) == expected
    assert not result["saves"]


@pytest.mark.slow
def test_a_run_that_ends_without_a_traceback_can_still_have_failed(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(
        "import sys, torch_scatter; open(sys.argv[2] + '/a.pth', 'w'); print(' loss: 2'); exit(3)"
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "plugin"))
    args = argparse.Namespace(out=tmp_path / "out", checkout=tmp_path, config=None, cpu=True)
    SCRIPT["run"]("Some", PROJECT, args)
    result = SCRIPT["read_result"]("Some", PROJECT, args.out, "CPU")
    assert (result["last_loss"], result["saves"], result["failed_stage"]) == (2, True, "train")
