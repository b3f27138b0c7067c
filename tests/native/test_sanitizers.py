import platform
import shutil

import pytest

import native_builds
from build_native import CSRC
from support import run

pytestmark = pytest.mark.any_stack

PLANTED = {
    "thread": {"race": "data race"},
    "address,undefined": {"overrun": "heap-buffer-overflow", "overflow": "signed integer overflow"},
}


BARRIERS = [
    (str(path.relative_to(CSRC)), number)
    for path in sorted(CSRC.rglob("*.h"))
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


@pytest.mark.parametrize("file, line", BARRIERS)
def test_each_barrier_is_missed_when_it_is_left_out(file, line):
    options = dict(env={"TSAN_OPTIONS": "halt_on_error=1"}, succeeds=False)
    said = run(*_program("thread"), "barrier", file, line, **options)
    assert "data race" in said or "are at different instructions" in said


def test_a_short_wait_for_copies_is_caught():
    said = run(*_program("address,undefined"), "wait", succeeds=False)
    assert "a copy was never waited for" in said
