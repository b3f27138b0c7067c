"""Grad-PU makes four points of each one. On a torus, their distance from the surface is known."""

from __future__ import annotations

import runpy
import shutil
import sys
from typing import TYPE_CHECKING, Iterator

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

if TYPE_CHECKING:
    from write_published import Row, Run

TITLE, REPOSITORY, COMMIT = "Grad-PU", "yunhe20/Grad-PU", "435b6a0"
TARGET = "pointops_cuda"
INPUTS = ""
RING, TUBE, POINTS = 0.8, 0.2, 2048
TOLERANCE = 0.03  # rounding changes which points are sampled
WEIGHTS = "pretrained_model/pugan/ckpt/ckpt-epoch-60.pth"


def _on_the_torus() -> np.ndarray:
    """Evenly spread, by the golden ratio."""
    steps = np.arange(POINTS) + 0.5
    around, across = 2 * np.pi * steps / POINTS, np.pi * (5**0.5 - 1) * steps
    reach = RING + TUBE * np.cos(across)
    return np.stack([reach * np.cos(around), reach * np.sin(around), TUBE * np.sin(across)], 1)


def _distance(points: np.ndarray) -> float:
    """The mean, in thousandths of the torus's radius."""
    x, y, z = points.T
    return 1000 * float(np.abs(np.hypot(np.hypot(x, y) - RING, z) - TUBE).mean())


def _upsampled(run: Run, script: str, name: str) -> np.ndarray:
    """test.py writes beside the folder of its weights."""
    weights = run.work / "ckpt/weights.pth"
    options = "--test_input_path", run.work, "--ckpt_path", weights, "--save_dir", name
    run.python(script, "--dataset", "pugan", *options)
    return np.loadtxt(run.work / "test" / name / "torus.xyz")


def measure(run: Run) -> Iterator[Row]:
    from write_published import Row

    (run.work / "ckpt").mkdir()
    shutil.copy(run.checkout / WEIGHTS, run.work / "ckpt/weights.pth")
    np.savetxt(run.work / "torus.xyz", _on_the_torus())
    scripts = dict(ours="test.py", plain=__file__, control=__file__)
    ours, plain, control = (_distance(_upsampled(run, x, name)) for name, x in scripts.items())
    if not abs(ours - plain) < TOLERANCE * plain < abs(control - plain):
        raise RuntimeError(f"the distance is {ours}, against {plain}; the control's is {control}")
    yield Row(
        what="Mean distance of its 8,192 points from a torus, in thousandths of the radius",
        expected=f"{plain:.3f}, with searches by scipy and numpy",
        ours=f"{ours:.3f} ({ours / plain - 1:+.1%})",
        control=f"{control:.3f}, with each patch given the neighbours of another",
    )


def _by_scipy(k: int, clouds: Tensor, centres: Tensor) -> Tensor:
    pairs = zip(clouds.detach().cpu().numpy(), centres.detach().cpu().numpy())
    rows = np.stack([KDTree(cloud).query(own, k)[1].reshape(-1, k) for cloud, own in pairs])
    return torch.from_numpy(rows).to(clouds.device)


def _by_numpy(clouds: Tensor, count: int) -> Tensor:
    (axes,), picks = clouds.detach().transpose(1, 2).contiguous().cpu().numpy(), [0]
    nearest = np.full(axes.shape[1], np.inf, np.float32)
    while len(picks) < count:
        nearest = np.minimum(nearest, np.square(axes - axes[:, picks[-1], None]).sum(0))
        picks.append(int(nearest.argmax()))
    return torch.tensor([picks], device=clouds.device)


if __name__ == "__main__":  # test.py, with other searches
    from models.pointops.functions import pointops

    search = pointops.knnquery_heap
    if sys.argv[-1] == "plain":
        pointops.knnquery_heap, pointops.furthestsampling = _by_scipy, _by_numpy
    else:
        pointops.knnquery_heap = lambda *given: search(*given).roll(1, 0)
    runpy.run_path("test.py", run_name="__main__")
