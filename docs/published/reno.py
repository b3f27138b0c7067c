"""RENO, a lidar codec. Its own scripts must give the file sizes that its makers list."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

import numpy as np
import torch
from write_published import Row, Run

TITLE, REPOSITORY, COMMIT, TARGET = "RENO", "NJUVISION/RENO", "8691929", "TorchSparse 2.1"
INPUTS = "000001.bin, from the training split of KITTI's object benchmark"
# By the step in millimetres, from its results/reno_kittidet_val_split.rar.
PUBLISHED_BITS = {16: 954_944, 64: 417_376}
TOLERANCE = 0.001


def _cells(points: np.ndarray, step: int) -> np.ndarray:
    """RENO counts millimetres from -2^17."""
    return np.unique(np.round((points / 0.001 + 2**17) / step), axis=0)


def _through(run: Run, script: str, file: Path, weights: Path, folder: str, *more: str) -> Path:
    out = run.work / folder
    run.python(script, f"--input_glob={file}", f"--output_folder={out}", f"--ckpt={weights}", *more)
    (written,) = out.iterdir()
    return written


def measure(run: Run) -> Iterator[Row]:
    (sweep,), weights = run.inputs, run.checkout / "model/KITTIDetection/ckpt.pt"
    points = np.fromfile(sweep, np.float32).reshape(-1, 4)[:, :3]
    state, faulty = torch.load(weights, map_location="cpu"), run.work / "reversed.pt"
    torch.save({k: x.flip(0) if k.endswith(".kernel") else x for k, x in state.items()}, faulty)
    for step, published in PUBLISHED_BITS.items():
        packed, control = (
            _through(run, "compress.py", sweep, each, f"{each.stem}{step}", f"--posQ={step}")
            for each in (weights, faulty)
        )
        bits, control_bits = (8 * each.stat().st_size for each in (packed, control))
        error, control_error = bits / published - 1, control_bits / published - 1
        assert abs(error) <= TOLERANCE < abs(control_error), (bits, control_bits)
        text = _through(run, "decompress.py", packed, weights, f"unpacked{step}").read_text()
        unpacked = np.loadtxt(text.partition("end_header\n")[2].splitlines())
        cells = _cells(points, step)
        assert len(unpacked) == len(cells) and np.array_equal(_cells(unpacked, step), cells)
        yield Row(
            what=f"Bits for KITTI's frame 000001, at `--posQ {step}`",
            expected=f"{published:,} (published)",
            ours=f"{bits:,} ({error:+.3%}), and all {len(cells):,} cells come back",
            control=f"{control_bits:,}, with the taps reversed",
        )
