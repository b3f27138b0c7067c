import pytest
import torch
from benchmarks import contenders, report, suite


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
