"""Runs a checkout's commands as a user would, each in a process of its own."""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parents[1]
# A process's peak memory starts from its parent's, so a small parent stands in between.
_TIMER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print("\\n", status, seconds, used.ru_utime + used.ru_stime, used.ru_maxrss, end="")
"""


class Finished(NamedTuple):
    seconds: float  # from the start of Python
    cpu_seconds: float  # of its workers too
    megabytes: float  # the peak of its largest process
    output: str


def python(
    *words: object, checkout: Path = HERE, cwd: Path | None = None, may_find_faults: bool = False
) -> Finished:
    """A command that finds faults in its input ends with status 1, but with no error."""
    command = [sys.executable, *map(str, words)]
    folders = filter(None, [str(checkout / "plugin"), os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
    done = subprocess.run(
        [sys.executable, "-S", "-c", _TIMER, *command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        cwd=cwd,
        text=True,
        check=True,
    )
    output, _, last = done.stdout.rpartition("\n")
    status, seconds, cpu_seconds, kilobytes = map(float, last.split())
    has_failed = not may_find_faults or re.search("^(error:|usage:|Traceback)", output, re.M)
    if status and has_failed:
        raise RuntimeError(f"{' '.join(command)} failed:\n{output[-3000:]}")
    return Finished(seconds, cpu_seconds, kilobytes / 1024, output)


mmvoxel = functools.partial(python, "-m", "mmvoxel")
