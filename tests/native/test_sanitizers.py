import platform
import shutil

import pytest
import torch

import native_builds
from build_native import CSRC
from mmvoxel.ops.pooling import max_pool
from native_calls import record
from op_case import every_case
from support import run

pytestmark = [pytest.mark.slow, pytest.mark.any_stack]

PLANTED = {
    "thread": {"race": "data race"},
    "address,undefined": {"overrun": "heap-buffer-overflow", "overflow": "signed integer overflow"},
}


BARRIERS = [
    (str(path.relative_to(CSRC)), number)
    for path in sorted(CSRC.rglob("*.*"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if line.strip().startswith("sync_block();")
]


def _program(sanitizers):
    # Older sanitizers cannot start under a new kernel's address randomization.
    launcher = ["setarch", platform.machine(), "-R"] if shutil.which("setarch") else []
    return [*launcher, native_builds.sanitized_program(sanitizers)]


@pytest.mark.parametrize("sanitizers", PLANTED)
def test_every_op_is_clean_and_a_planted_fault_is_caught(sanitizers):
    assert run(*_program(sanitizers)) == "the backends agree\n"
    for fault, report in PLANTED[sanitizers].items():
        assert report in run(*_program(sanitizers), fault, succeeds=False)


@pytest.mark.parametrize("sanitizers", PLANTED)
def test_every_case_record_is_clean(sanitizers, tmp_path, monkeypatch):
    calls = [
        (case.call, arguments)
        for case in every_case()
        for dtype in case.dtypes
        for rows in (0, 1, 45)
        for arguments in case.calls(rows, dtype)
    ]
    encoded = record(monkeypatch, calls)
    (tmp_path / "calls").write_bytes(b"".join(encoded))
    said = run(*_program(sanitizers), "replay", tmp_path / "calls")
    assert said == f"{len(encoded)} and {len(encoded)} calls\n"


def test_a_recorded_read_past_the_end_is_caught(tmp_path, monkeypatch):
    features, table = torch.ones(9, 4)[:8], torch.tensor([[8]]).int()
    (tmp_path / "call").write_bytes(*record(monkeypatch, [(max_pool, (features, table, table))]))
    said = run(*_program("address,undefined"), "replay", tmp_path / "call", succeeds=False)
    assert "heap-buffer-overflow" in said


@pytest.mark.parametrize("file, line", BARRIERS)
def test_each_barrier_is_missed_when_it_is_left_out(file, line):
    options = dict(env={"TSAN_OPTIONS": "halt_on_error=1"}, succeeds=False)
    said = run(*_program("thread"), "barrier", file, line, **options)
    assert "data race" in said or "are at different instructions" in said


def test_a_short_wait_for_copies_is_caught():
    said = run(*_program("address,undefined"), "wait", succeeds=False)
    assert "a copy was never waited for" in said
