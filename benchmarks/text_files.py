"""Times `read_points` on CSV files, each in a process of its own."""

from __future__ import annotations

import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterator, Sequence

import numpy as np

_MEASURE = """
import json, re, statistics, sys, time
from pathlib import Path
from mmvoxel import read_points

def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) / 977

read_points(sys.argv[1])  # imports what it needs
Path("/proc/self/clear_refs").write_text("5")
before, seconds = megabytes("VmRSS"), []
for _ in range(3):
    start = time.perf_counter()
    read_points(sys.argv[2])
    seconds.append(time.perf_counter() - start)
print(json.dumps([statistics.median(seconds), megabytes("VmHWM") - before]))
"""


def _write(path: Path, rows: int) -> Path:
    block, values = io.BytesIO(), np.random.default_rng(0).normal(0, 20, (min(rows, 10**5), 4))
    np.savetxt(block, values, "%.4f,%.4f,%.4f,%.0f")
    path.write_bytes(b"x,y,z,intensity\n" + block.getvalue() * (rows // len(values)))
    return path


def run(sizes: Sequence[int] = (10**5, 10**6, 10**7)) -> Iterator[str]:
    """The lines of a table."""
    yield "| Rows | Seconds | Peak MB |\n|---|---|---|"
    with tempfile.TemporaryDirectory() as folder:
        small = _write(Path(folder, "small.csv"), 10)
        for rows in sizes:
            path = _write(Path(folder, "cloud.csv"), rows)
            said = subprocess.check_output([sys.executable, "-c", _MEASURE, small, path])
            seconds, megabytes = json.loads(said)
            yield f"| {rows:,} | {seconds:.3g} | {megabytes:.0f} |"
