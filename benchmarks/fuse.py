"""Times `mmvoxel fuse` on simulated drives of two lengths, each in a process of its own."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from .town import make_town, true_map, write_noisy_frames

FRAMES = (1000, 10_000)


def main() -> None:
    print("| Frames | CPU seconds | Peak memory, MB |\n|---|---|---|")
    for frames in FRAMES:
        with tempfile.TemporaryDirectory() as folder:
            # 1.5 m apart, so that no frame is left out as a repeat.
            road, street = make_town(1.5 * frames)
            poses = [road.pose(along, 1) for along in 1.5 * np.arange(frames)]
            write_noisy_frames(Path(folder, "frames"), true_map(street), poses)
            words = [sys.executable, "-m", "mmvoxel", "fuse", f"{folder}/frames"]
            with subprocess.Popen([*words, "--out", f"{folder}/map.osm"], stdout=sys.stderr) as run:
                _, status, used = os.wait4(run.pid, 0)
            if status:
                sys.exit("fuse failed")
            seconds = used.ru_utime + used.ru_stime
            print(f"| {frames:,} | {seconds:.1f} | {used.ru_maxrss / 1024:.0f} |")


if __name__ == "__main__":
    main()
