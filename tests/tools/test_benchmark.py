import functools
import sys

import pytest
import torch
from benchmarks import (
    commands,
    contenders,
    functions,
    measure,
    minkunet,
    processes,
    report,
    suite,
    text_files,
)
from benchmarks.detector_ops import DETECTOR_OPS
from benchmarks.point_ops import POINT_OPS
from benchmarks.workloads import WORKLOADS

from mmvoxel import ops, sparse
from mmvoxel.cli.main import COMMANDS

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    monkeypatch.setattr(measure, "MIN_CALLS", 1)


def _rows(*names):
    cases = suite.Suite(torch.device("cpu"), names, ["second"], True, 0, quick=True)
    rows = list(cases.run())
    assert not cases.disagreements
    return rows


def test_the_benchmark_checks_and_times_every_installed_peer(tmp_path):
    rows = _rows("hard", "mean", "dynamic", "scatter")
    assert [row.differing for row in rows] == [[]] * 4
    assert all({"mmvoxel", "torch"} <= set(row.milliseconds) for row in rows)
    report.draw_chart(rows, "title", tmp_path / "chart.png")
    assert (tmp_path / "chart.png").stat().st_size > 9999


def test_the_chart_shows_the_headline_ops_among_all(tmp_path):
    times = {"mmvoxel": 1.0, "torch": 2.0}
    rows = [suite.Row(op, "maptr", "as is", 2, times, {}, []) for op in contenders.OPS]
    report.draw_chart(rows, "title", tmp_path / "chart.svg")
    drawn = (tmp_path / "chart.svg").read_text()
    charted = [op for op in contenders.OPS if f"<!-- {op} -->" in drawn]
    assert charted == ["hard", "mean", "dynamic", "encoder"]


def test_the_detector_ops_agree_with_their_peers():
    cases = suite.Suite(torch.device("cpu"), DETECTOR_OPS, WORKLOADS, True, 0, quick=True)
    assert {row.op: row.differing for row in cases.run()} == {op: [] for op in DETECTOR_OPS}


def test_the_point_searches_agree_with_scipy():
    rows = _rows(*POINT_OPS)[1:]
    assert [(row.fastest_peer, row.differing) for row in rows] == [("scipy", [])] * 4


@pytest.mark.parametrize("op", POINT_OPS)
def test_the_point_ops_have_torch_for_a_peer_on_a_gpu(gpu, monkeypatch, op):
    monkeypatch.setattr("benchmarks.point_ops.PICKS", 20)
    monkeypatch.setattr("benchmarks.point_ops.find", lambda *names: None)
    makers = POINT_OPS[op](WORKLOADS["second"], [torch.randn(300, 4).cuda()])
    assert measure.agree(makers["mmvoxel"]()(), makers["torch"]()(), exactly=False)


def test_minkunet_is_the_same_through_each_front_end():
    *_, last = minkunet.run(WORKLOADS["second"].recording.simulate()[:400], 0)
    assert last.startswith("| minkowski | ")


def test_the_benchmark_times_no_wrong_result(monkeypatch):
    right = contenders.ops.dynamic_voxelize
    monkeypatch.setattr(contenders.ops, "dynamic_voxelize", lambda *given: right(*given).flip(1))
    cases = suite.Suite(torch.device("cpu"), ["dynamic", "hard"], ["second"], True, 0, quick=True)
    assert [row.op for row in cases.run()] == ["hard"]
    assert cases.disagreements[0].startswith("dynamic on second")


@pytest.mark.needs("spconv")
def test_the_peers_encoder_is_ours_and_only_ours_takes_a_step_on_a_cpu(threads):
    work = WORKLOADS["maptr"]
    clouds = [work.recording.simulate()[:999]]
    threads(1)  # spconv's CPU scatter races
    with torch.no_grad():
        ours, theirs = (make()() for make in contenders.encoder(work, clouds).values())
    assert ours[0].any() and measure.agree(ours, theirs, exactly=False)
    assert list(contenders.encoder(work, clouds, step=True)) == ["mmvoxel"]


@pytest.mark.parametrize("op", contenders.ENCODER_OPS)
def test_the_encoders_cases_run_on_a_gpu_beside_a_library(gpu, monkeypatch, op):
    monkeypatch.setitem(sys.modules, "twin.pytorch", sparse)
    monkeypatch.setattr(contenders, "_sparse_libraries", lambda device: {"triton": "twin"})
    work = WORKLOADS["maptr"]
    with torch.no_grad():
        makers = contenders.OPS[op](work, [work.recording.simulate()[:60].cuda()])
        ours, theirs = (make()() for make in makers.values())
    assert ours[0].dtype == (torch.float16 if "16" in op else torch.float32)
    assert ours[0].any() and measure.agree(ours, theirs, exactly=False)


def test_each_timed_call_is_alone_after_a_torch_op(monkeypatch):
    events = []
    monkeypatch.setattr(measure, "MIN_CALLS", 7)
    monkeypatch.setattr(torch.Tensor, "mul", lambda *_: events.append("op"))
    calls = {name: functools.partial(events.append, name) for name in "ab"}
    measure.median_milliseconds(calls, torch.device("cpu"), 0)
    assert set(events[::2]) == {"op"} and sorted(events[1::2]) == ["a"] * 7 + ["b"] * 7


@pytest.mark.any_stack
def test_reading_a_csv_is_timed():
    _, ours, *_ = text_files.run([100])
    assert ours.startswith("| 100 | ")


def test_a_process_is_measured_apart_from_its_parent():
    held = torch.ones(2**27)  # 512 MB
    done = processes.python("-c", "print(len(b'x' * 2**26), end='')")
    assert done.output == str(2**26) and 64 < done.megabytes < 128 < held.numel() / 2**18
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        processes.python("-c", "1 / 0", may_find_faults=True)


@pytest.mark.needs("rosbags")
def test_a_command_is_timed_beside_its_floor():
    _, row = commands.run(commands.EVERY[:1], [12])
    assert row.startswith("| extract, a bag | ") and "x) | " in row


def test_every_command_has_a_row():
    timed = {each.words.split()[0] for each in commands.EVERY}
    assert set(COMMANDS) - timed == {"build"}  # CI times that


@pytest.mark.needs("laspy")
def test_every_op_is_timed_beside_its_floor():
    _, *rows = functions.run(True, 0, (1000, 2000))
    public = {x for x in ops.__all__ if x.islower() and callable(getattr(ops, x))}
    assert public <= {row.split()[1] for row in rows}
