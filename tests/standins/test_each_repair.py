"""Taking any repair out fails a test."""

import json
import re

import pytest

from mmvoxel.standins.repairs import REPAIRS
from stacks import REPAIRED
from support import ROOT, python

HABITS = ROOT / "tests/old_project/habits.py"
NAMES = re.findall(r"^@habit.*?^def (\w+)", HABITS.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.any_stack
def test_each_repair_has_a_habit():
    assert {each.function.__name__ for each in REPAIRS} == set(NAMES)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    room = tmp_path_factory.mktemp("habits")
    paths = [ROOT, ROOT / "tests", ROOT / "scripts"]
    python(HABITS, room, paths=paths, env={"OMP_NUM_THREADS": 1, "MPLBACKEND": "agg"})
    return json.loads((room / "outcomes.json").read_text())


@pytest.mark.needs("mmcv1", "mmdet")
@pytest.mark.only_on(*REPAIRED)
@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_habit_fails_without_its_repair_and_works_with_it(name, outcomes):
    if not outcomes[name]:
        pytest.skip("this stack's versions do not need it")
    for without, with_it in outcomes[name]:
        assert not with_it, with_it
        assert without, "it applies where it is not needed"
