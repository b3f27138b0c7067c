import platform
import shutil

import pytest

import native_builds
from support import run

pytestmark = pytest.mark.any_stack

PLANTED = {
    "thread": {"race": "data race"},
    "address,undefined": {"overrun": "heap-buffer-overflow", "overflow": "signed integer overflow"},
}


@pytest.mark.parametrize("sanitizers", PLANTED)
def test_every_op_is_clean_and_a_planted_fault_is_caught(sanitizers):
    # Older sanitizers cannot start under a new kernel's address randomization.
    launcher = ["setarch", platform.machine(), "-R"] if shutil.which("setarch") else []
    program = [*launcher, native_builds.sanitized_program(sanitizers)]
    assert run(*program) == "the backends agree\n"
    for fault, report in PLANTED[sanitizers].items():
        assert report in run(*program, fault, succeeds=False)
