"""Times `read_points` on CSV files, beside release 0.1.0, each in a process of its own."""

from __future__ import annotations

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Iterator, Sequence

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "9c73c69"
_MEASURE = """
import json, re, statistics, sys, time, zlib
from pathlib import Path
from mmvoxel import read_points

def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) / 977

read_points(sys.argv[1])  # imports what it needs
Path("/proc/self/clear_refs").write_text("5")
before, seconds = megabytes("VmRSS"), []
for _ in range(3):
    start = time.perf_counter()
    checksum = zlib.crc32(read_points(sys.argv[2]))
    seconds.append(time.perf_counter() - start)
print(json.dumps([statistics.median(seconds), megabytes("VmHWM") - before, checksum]))
"""


def _write(path: Path, rows: int) -> Path:
    block, values = io.BytesIO(), np.random.default_rng(0).normal(0, 20, (min(rows, 10**5), 4))
    np.savetxt(block, values, "%.4f,%.4f,%.4f,%.0f")
    path.write_bytes(b"x,y,z,intensity\n" + block.getvalue() * (rows // len(values)))
    return path


def _release_in(folder: Path) -> dict[str, Path]:
    """Empty if this is no git checkout that has it."""
    archive = subprocess.run(["git", "archive", RELEASE, "plugin"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return {}
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    return {"0.1.0": folder / "plugin"}


def run(sizes: Sequence[int] = (10**5, 10**6, 10**7)) -> Iterator[str]:
    """The lines of a table. The release is left out of the largest size, which takes it minutes."""
    yield "| Rows | Version | Seconds | Peak MB |\n|---|---|---|---|"
    with tempfile.TemporaryDirectory() as name:
        folder, ours = Path(name), {"this": ROOT / "plugin"}
        both, small = {**ours, **_release_in(folder)}, _write(folder / "small.csv", 10)
        for rows in sizes:
            path, checksums = _write(folder / "cloud.csv", rows), set()
            for version, package in (both if rows <= 10**6 else ours).items():
                said = subprocess.check_output(
                    [sys.executable, "-c", _MEASURE, small, path],
                    env={**os.environ, "PYTHONPATH": str(package)},
                    cwd=folder,
                )
                seconds, megabytes, checksum = json.loads(said)
                checksums.add(checksum)
                yield f"| {rows:,} | {version} | {seconds:.3g} | {megabytes:.0f} |"
            if len(checksums) > 1:
                raise AssertionError(f"the versions read {rows:,} rows differently")
