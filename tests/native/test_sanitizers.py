import pytest
import torch

from branches import clouds_of, rows_by_level, small_branch
from build_native import CSRC
from mmvoxel import StaticBranch
from mmvoxel.ops.pooling import max_pool
from native_builds import sanitized_program
from native_calls import record, record_every_case
from support import assert_close, run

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


@pytest.mark.parametrize("sanitizers", PLANTED)
def test_every_op_is_clean_and_a_planted_fault_is_caught(sanitizers):
    assert run(*sanitized_program(sanitizers)).startswith("the backends agree")
    for fault, report in PLANTED[sanitizers].items():
        assert report in run(*sanitized_program(sanitizers), fault, succeeds=False)


@pytest.mark.parametrize("sanitizers", PLANTED)
def test_every_case_record_is_clean(sanitizers, tmp_path, monkeypatch):
    encoded = record_every_case(monkeypatch)
    (tmp_path / "calls").write_bytes(b"".join(encoded))
    said = run(*sanitized_program(sanitizers), "replay", tmp_path / "calls")
    assert said.startswith(f"{len(encoded)} and {len(encoded)} calls")


def check_branch(sanitizers, folder, static, clouds):
    """Returns the flag, which both backends must give, as they must the map."""
    paths = [folder / f"{at}.bin" for at in range(len(clouds))]
    for cloud, path in zip(clouds, paths):
        cloud.numpy().tofile(path)
    (folder / "branch").write_bytes(static._file)
    run(*sanitized_program(sanitizers), "branch", folder / "branch", *paths)
    expected, overflowed = static(clouds)
    for backend in ("cpu", "device"):
        written = bytearray((folder / f"branch.{backend}").read_bytes())
        assert written.pop() == overflowed
        bev = torch.frombuffer(written, dtype=expected.dtype).view(expected.shape)
        assert_close(bev, expected, 8 * torch.finfo(bev.dtype).eps)
    return bool(overflowed)


@pytest.mark.parametrize("sanitizers", PLANTED)
def test_a_static_branch_is_clean_at_each_capacity_and_one_row_past_it(sanitizers, tmp_path):
    branch, clouds = small_branch().half(), clouds_of(70, 0, 30)
    rows = rows_by_level(branch, clouds)
    for short in range(5):
        points, *levels = (size - (at == short) for at, size in enumerate([70, *rows]))
        static = StaticBranch(branch, points, 3, levels)
        assert check_branch(sanitizers, tmp_path, static, clouds) == (short < 4)
    for size in (0, 1):
        static = StaticBranch(branch.float(), 1)
        assert not check_branch(sanitizers, tmp_path, static, clouds_of(size))


def test_a_recorded_read_past_the_end_is_caught(tmp_path, monkeypatch):
    features, table = torch.ones(9, 4)[:8], torch.tensor([[8]]).int()
    (tmp_path / "call").write_bytes(*record(monkeypatch, [(max_pool, (features, table, table))]))
    said = run(*sanitized_program("address,undefined"), "replay", tmp_path / "call", succeeds=False)
    assert "heap-buffer-overflow" in said


@pytest.mark.parametrize("file, line", BARRIERS)
def test_each_barrier_is_missed_when_it_is_left_out(file, line):
    options = dict(env={"TSAN_OPTIONS": "halt_on_error=1"}, succeeds=False)
    said = run(*sanitized_program("thread"), "barrier", file, line, **options)
    assert "data race" in said or "are at different instructions" in said


def test_a_short_wait_for_copies_is_caught():
    said = run(*sanitized_program("address,undefined"), "wait", succeeds=False)
    assert "a copy was never waited for" in said
