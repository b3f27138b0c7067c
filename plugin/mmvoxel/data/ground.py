"""Where the road is in a cloud: its tilt, and the height at which polylines with no z lie."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch

from .. import ops
from .polylines import resample, with_dims
from .sweeps import chosen_rows

MAPTR_GROUND_Z = -1.6  # under nuScenes' lidar
MIN_GROUND_POINTS = 200
MAX_SLOPE = 0.05  # of the road around, against the sensor
LINE_STEPS = 200  # of a line that is projected into an image
PLANE_THICKNESS = 0.1  # in metres, to each side


def _around_the_middle(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The finite points, and how far each is from the middle, wherever a flip has put that."""
    xyz = np.asfortranarray(points[:, :3])  # in which numpy masks and reduces far faster
    xyz = chosen_rows(xyz, np.isfinite(xyz).all(1))
    middle = np.median(xyz[:, :2], axis=0) if len(xyz) else 0
    return xyz, np.hypot(*(xyz[:, :2] - middle).T)


def lowest_in_squares(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of each point's square metre, and the lowest z in each of those."""
    x, y = (np.floor(each) - np.floor(each.min()) for each in xyz.T[:2])
    grid = ops.VoxelGrid((1, 1, 1), (0, 0, 0, float(x.max()) + 1, float(y.max()) + 1, 1))
    squares, _, counts = ops.assign_voxels(torch.from_numpy(np.stack([x, y, 0 * x], 1)), grid)
    lowest = np.full(len(counts), np.inf, xyz.dtype)
    np.minimum.at(lowest, squares.numpy(), xyz[:, 2])
    return squares.numpy(), lowest


def measure_ground(points: np.ndarray) -> float | None:
    """From 3 to 15 m around the middle. None if few points lie there."""
    xyz, distances = _around_the_middle(points)
    near = chosen_rows(xyz, (distances > 3) & (distances < 15))
    if len(near) < MIN_GROUND_POINTS:
        return None
    # Each square metre counts once, by its lowest point, so a bus or a wall has little say.
    return float(np.quantile(lowest_in_squares(near)[1], 0.4))


def ground_plane(xyz: np.ndarray, guess: np.ndarray) -> np.ndarray | None:
    """Its upward normal, within 45 degrees of the guess, and the origin's height above it.

    None unless the cloud has a wide plane there, with next to nothing beneath it.
    """
    near = xyz[np.abs(xyz).max(1) < 20].astype(np.float64)
    near = near[(near * guess).sum(1).argsort()]
    # As in `measure_ground`, each square counts once, by its lowest point.
    across = np.linalg.svd(guess[None])[2][1:]
    squares = np.floor(2 * np.einsum("nk,ak->na", near, across)) @ [1, 1j]
    lowest = near[np.unique(squares, return_index=True)[1]]
    if len(lowest) < MIN_GROUND_POINTS:
        return None
    rng = np.random.default_rng(0)
    lowest = rng.permutation(lowest)[:1000]
    a, b, c = lowest[rng.integers(len(lowest), size=(3, 200))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-9)
    heights = np.einsum("pk,nk->pn", normals, lowest) - (normals * a).sum(1, keepdims=True)
    is_on = (np.abs(heights) < PLANE_THICKNESS) & (np.abs(normals @ guess) > np.sqrt(0.5))[:, None]
    on_it = lowest[is_on[is_on.sum(1).argmax()]]
    if len(on_it) < 0.25 * len(lowest):
        return None
    spreads, axes = np.linalg.eigh(np.cov(on_it.T))
    up = axes[:, 0] * np.sign(axes[:, 0] @ guess)
    height = -up @ on_it.mean(0)
    is_beneath = (near * up).sum(1) + height < -0.5
    # A lidar is above the ground. Only a vehicle's frame, which is level, may start on it.
    is_placed = height > 0.15 or (height > -0.5 and up[2] > 0.998)
    is_wide = spreads[1] > 2.5**2
    return np.append(up, height) if is_placed and is_wide and is_beneath.mean() < 0.05 else None


def _ground_under(xy: np.ndarray, points: np.ndarray) -> np.ndarray | float:
    """A road's camber alone moves a line off its paint in an image."""
    from scipy.spatial import cKDTree  # here, so that registering needs no extra

    level = measure_ground(points)
    if level is None:
        return MAPTR_GROUND_Z
    xyz, distances = _around_the_middle(points)
    low = xyz[np.abs(xyz[:, 2] - level) < 0.3 + MAX_SLOPE * distances]
    _, nearest = cKDTree(low[:, :2], balanced_tree=False).query(xy, 12)
    # The lower ones, as some may lie on a kerb or a wheel.
    return np.quantile(np.append(low[:, 2], level)[nearest], 0.25, axis=-1)


def lines_in_3d(
    lines: Sequence[np.ndarray], points: np.ndarray, ground_z: float | None
) -> np.ndarray:
    """(lines, LINE_STEPS, 3). A line with no z lies at `ground_z`, or else on the points."""
    if not len(lines):
        return np.zeros((0, LINE_STEPS, 3))
    steps = resample([with_dims(line, 3) for line in lines], LINE_STEPS)
    flat = [at for at, line in enumerate(lines) if line.shape[1] == 2]
    if flat:
        steps[flat, :, 2] = (
            _ground_under(steps[flat, :, :2], points) if ground_z is None else ground_z
        )
    return steps
