import pytest
import torch
from benchmarks import contenders, report, suite

from check_skips import never_run
from training_runs import tool


@pytest.mark.any_stack
def test_the_gpu_checks_dry_run(tmp_path):
    flags = ("--dry-run", "--patience", 6, "--report", tmp_path / "report.md")
    tool("gpu_check.py", *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    text = (tmp_path / "report.md").read_text()
    assert text.count(": passed (") == 5 and "needs a GPU" in text and "| dynamic" in text


def _rows(*ops):
    return list(suite.Suite(torch.device("cpu"), ops, ["second"], True, 0, quick=True).run())


def test_the_benchmark_checks_and_times_every_installed_peer(tmp_path):
    rows = _rows("hard", "mean", "dynamic", "scatter")
    assert [row.differing for row in rows] == [[]] * 4
    assert all({"mmvoxel", "torch"} <= set(row.milliseconds) for row in rows)
    report.draw_chart(rows, "title", tmp_path / "chart.png")
    assert (tmp_path / "chart.png").stat().st_size > 9999


def test_the_benchmark_times_no_wrong_result(monkeypatch):
    right = contenders.ops.dynamic_voxelize
    monkeypatch.setattr(contenders.ops, "dynamic_voxelize", lambda *given: right(*given).flip(1))
    with pytest.raises(AssertionError, match="disagree"):
        _rows("dynamic")


def test_ci_notices_a_test_that_every_stack_skipped(tmp_path):
    stacks = [{"a": "needs x", "b": "needs y", "c": "needs a GPU"}, {"a": "needs x", "b": None}]
    for at, reasons in enumerate(stacks):
        skips = {
            name: f'<skipped message="{why}"/>' if why else "" for name, why in reasons.items()
        }
        cases = (f'<testcase classname="t" name="{x}">{skips[x]}</testcase>' for x in skips)
        (tmp_path / f"{at}.xml").write_text(f"<testsuite>{''.join(cases)}</testsuite>")
    assert never_run(list(tmp_path.iterdir())) == {"t::a": "needs x"}
