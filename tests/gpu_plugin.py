"""The GPU check's pytest plugin. It skips what needs an absent package, and notes what is launched.

As a script, with cuobjdump and the folder of those notes, it names the kernels that none ran.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmvoxel._native import loader


def pytest_addoption(parser):
    parser.addoption("--launched", type=Path, help="a folder for the names of launched kernels")


def _skip_if_a_package_is_absent(report):
    absent = report.failed and re.search(
        r"(?:No module named '|import of )(\w+)", str(report.longrepr)
    )
    if absent and absent[1] != "mmvoxel":
        place = report.nodeid.partition("::")[0]
        report.outcome, report.longrepr = "skipped", (place, 1, f"needs {absent[1]}")


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    _skip_if_a_package_is_absent((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    _skip_if_a_package_is_absent((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtestloop(session):
    folder = session.config.getoption("launched")
    if not folder:
        yield
        return
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        yield
    names = {event.name() for event in profile.profiler.kineto_results.events()}
    (folder / f"{os.getpid()}.launched").write_text("".join(f"{name}\n" for name in names))


def _ours(names):
    """Demanglers differ in their spaces."""
    return {"".join(name.split()) for name in re.findall(r"mmvoxel::device::run_.*", names)}


if __name__ == "__main__":
    cuobjdump, folder = sys.argv[1:]
    usage = subprocess.check_output([cuobjdump, "--dump-resource-usage", loader.PATH], text=True)
    symbols = "\n".join(re.findall(r"Function (\w+):", usage))
    built = _ours(subprocess.check_output(["c++filt"], input=symbols, text=True))
    launched = _ours("".join(path.read_text() for path in Path(folder).glob("*.launched")))
    print(*sorted(built - launched), sep="\n")
    print(f"The tests launched {len(built & launched)} of {len(built)} kernels.")
    sys.exit(not built or bool(built - launched))
