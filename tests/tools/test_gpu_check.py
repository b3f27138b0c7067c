import re
import runpy

import pytest

from support import ROOT, python

pytestmark = [pytest.mark.slow, pytest.mark.any_stack]
SCRIPT = ROOT / "tools/gpu_check.py"
HIDE = "import sys; sys.modules.update(dict.fromkeys(['shapely', 'pyarrow', 'mmengine', 'bs4']))"


def test_the_dry_run_passes_on_a_bare_machine(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HIDE)
    flags = "--dry-run", "--patience", 6, "--out", tmp_path
    python(SCRIPT, *flags, paths=[tmp_path], env={"CUDA_VISIBLE_DEVICES": ""})
    report = (tmp_path / "report.md").read_text()
    passed = re.findall(r"^\| (\w+) \|[^|]+\| passed", report, re.MULTILINE)
    assert {"build", "list", "doctor", "tests", "layers", "benchmark"} <= set(passed)
    assert "| dynamic " in report and "tests/maps/test_metric.py:1: needs shapely" in report
    assert not re.search(r"^- tests/(ops|sparse|layers)/\w+\.py:1: needs", report, re.MULTILINE)


def test_a_hang_costs_one_files_limit_and_is_named(tmp_path):
    hanging, sound = tmp_path / "test_hanging.py", tmp_path / "test_sound.py"
    hanging.write_text("import time\ndef test_forever(): time.sleep(999)")
    sound.write_text("def test_sum(): assert 1 + 1 == 2")
    flags = "--dry-run", "--patience", 0.25, "--steps", "tests", "--out", tmp_path
    said = python(SCRIPT, *flags, "--files", hanging, sound, succeeds=False)
    report = (tmp_path / "report.md").read_text()
    assert f"timed out: tests, {hanging}\n1 of 2 are sound" in said
    assert re.search(rf"{hanging} \| timed out \|  \| 3\d \|", report)
    assert "::test_forever" in report
    assert f"{sound} | passed | 1 passed" in report


def test_no_file_with_a_gpu_test_is_left_out():
    steps = runpy.run_path(str(SCRIPT))["TESTS"]
    covered = tuple(path for paths in steps.values() for path in paths)
    on_a_gpu = re.compile(r"^def test_\w+\([^)]*\b(gpu|device|real_device)\b|mark\.gpu", re.M)
    files = [x for x in ROOT.glob("tests/**/test_*.py") if on_a_gpu.search(x.read_text())]
    names = [x.relative_to(ROOT).as_posix() for x in files]
    assert len(names) > 20 and [x for x in names if not x.startswith(covered)] == []
