"""A C program's mistakes with a branch give an error that says why, and never a crash."""

from ctypes import byref

import pytest
import torch

from branches import clouds_of, small_branch
from mmvoxel import StaticBranch
from mmvoxel._native import abi, launch, loader

pytestmark = pytest.mark.any_stack


def _shift(context, args):
    context.workspace += 16  # as malloc aligns
    context.workspace_bytes -= 16


@pytest.mark.parametrize(
    "spoil, status, cause",
    [
        (_shift, abi.FAILED, "not aligned to 64 bytes, which malloc"),
        (lambda context, _: setattr(context, "workspace", 0), abi.FAILED, "workspace is null"),
        *(
            (
                lambda context, _, size=size: setattr(context, "workspace_bytes", size),
                abi.NEEDS_WORKSPACE,
                f"workspace has {size} bytes, but the call needs",
            )
            for size in (0, 640)
        ),
        *(
            (lambda _, args, name=name: setattr(args, name, 0), abi.FAILED, f"{name} is null")
            for name in ("branch", "clouds", "bev", "overflowed")
        ),
    ],
)
def test_a_bad_workspace_or_pointer_is_named(monkeypatch, spoil, status, cause):
    static, library, statuses = StaticBranch(small_branch(), 50), loader.library(), []

    def run(launcher, op, arguments):
        spoil(launcher.context, arguments.struct)
        statuses.append(
            library.mmv_branch_enqueue(byref(launcher.context), byref(arguments.struct))
        )

    monkeypatch.setattr(launch.Launcher, "run", run)
    static(clouds_of(50))
    assert statuses == [status] and cause in library.mmv_last_error().decode()


def test_null_arguments_are_named():
    library, context = loader.library(), launch.Launcher(torch.device("cpu")).context
    assert library.mmv_branch_create(None, None) == abi.FAILED
    assert "are null" in library.mmv_last_error().decode()
    no_branch = abi.OPS["branch_create"]()
    assert library.mmv_branch_create(byref(context), byref(no_branch)) == abi.FAILED
    assert "the branch is null" in library.mmv_last_error().decode()
    assert library.mmv_branch_workspace_bytes(None) == 0
