"""Runs a checkout's commands as a user would, each in a process of its own."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parents[1]


class Finished(NamedTuple):
    seconds: float  # from the start of Python
    cpu_seconds: float  # of its workers too
    megabytes: float  # the peak of its largest process
    output: str


def python(*words: object, checkout: Path = HERE, cwd: Path | None = None) -> Finished:
    command = [sys.executable, *map(str, words)]
    environment = {**os.environ, "PYTHONPATH": str(checkout / "plugin")}
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, cwd=cwd)
        _, process.returncode, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{output[-3000:]}")
    return Finished(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, output)


def mmvoxel(*words: object, checkout: Path = HERE, cwd: Path | None = None) -> Finished:
    return python("-m", "mmvoxel", *words, checkout=checkout, cwd=cwd)
