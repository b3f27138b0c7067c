"""The table of published models is the one that its script writes."""

import json
import runpy

import pytest

from support import ROOT

pytestmark = pytest.mark.any_stack
SCRIPT = runpy.run_path(str(ROOT / "docs/write_published.py"))


def test_the_page_has_the_recorded_rows_of_every_model():
    records = json.loads(SCRIPT["RECORDS"].read_text())
    assert set(records) == {each.stem for each in SCRIPT["MODELS"].glob("*.py")}
    remedy = "run: PYTHONPATH=plugin python docs/write_published.py"
    assert SCRIPT["page"](records) == SCRIPT["PAGE"].read_text(), remedy
    records["reno"]["rows"][0]["ours"] = "another figure"
    assert "| another figure |" in SCRIPT["page"](records)
