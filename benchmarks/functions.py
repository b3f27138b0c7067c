"""Times each public op, layer and reader on a small and a large input, beside a floor.

The floor of an op is one pass over its inputs and outputs. That of a layer is the op that it wraps.
"""

from __future__ import annotations

import functools
import tempfile
import warnings
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Tuple

import numpy as np
import torch
from torch import Tensor

import mmvoxel
from mmvoxel import ops, sparse

from . import measure
from .workloads import WORKLOADS

SMALL, LARGE = 1000, 400_000  # points
GRID = ops.VoxelGrid((0.12, 0.12, 0.25), (-48, -48, -4, 48, 48, 4))
CHANNELS, MOST_POINTS = 32, 8
Calls = Dict[str, Tuple[Callable[[], Any], Callable[[], Any]]]  # each function, and its floor


def _cloud(count: int, simulated: bool) -> Tensor:
    """Argoverse 2's sweep, as if seen again and again from along a street."""
    recording = WORKLOADS["av2"].recording
    sweep = recording.simulate() if simulated else recording.load()
    steps = torch.arange(-(-count // len(sweep)))[:, None, None] * torch.tensor([0.7, 0.1, 0, 0])
    return (sweep[:, :4] + steps).flatten(0, 1)[:count].contiguous()


def _beside_one_pass(function: Callable[..., Any], *given: Any) -> Any:
    call = functools.partial(function, *given)
    found = call()
    outputs = [x for x in (found if isinstance(found, tuple) else [found]) if isinstance(x, Tensor)]
    inputs = [each for each in given if isinstance(each, Tensor)]
    return call, lambda: [*map(torch.amax, inputs), *map(torch.zeros_like, outputs)]


def _op_calls(points: Tensor) -> Calls:
    count, xyz = len(points), points[:, :3].contiguous()
    feats, centres = torch.randn(count, CHANNELS), xyz[torch.randperm(count)[: count // 50]]
    voxel_of, coors, counts = ops.assign_voxels(points, GRID)
    corners, near = ops.trilinear_weights(points, GRID, coors), ops.three_nn(centres, xyz)
    sizes, yaws = 1 + 3 * torch.rand(len(centres), 3), 6 * torch.rand(len(centres), 1)
    boxes, scores = torch.cat([centres, sizes, yaws], 1), torch.rand(len(centres))
    flat, rois = boxes[:, [0, 1, 3, 4, 6]], boxes[: count // 1000 + 4]
    upright = torch.cat([centres[:, :2], centres[:, :2] + sizes[:, :2]], 1)
    cells = torch.cat([torch.randint(128, (count, 2)), torch.zeros(count, 2).long()], 1).int()
    bins = torch.randint(128**2, (count // 50, 50)).int()
    side, spots = int((count / 10) ** 0.5), torch.rand(1, count // 50, 8, 1, 4, 2)
    arguments: dict[str, tuple[Any, ...]] = {
        "hard_voxelize": (points, GRID, MOST_POINTS, count),
        "hard_voxelize_padded": (points, GRID, MOST_POINTS, count),
        "mean_voxelize": (points, GRID),
        "mean_voxelize_padded": (points, GRID, None, count),
        "dynamic_voxelize": (points, GRID),
        "assign_voxels": (points, GRID),
        "count_dropped": (points, GRID, MOST_POINTS, count),
        "dynamic_scatter": (feats, ops.dynamic_voxelize(points, GRID)),
        "spvoxelize": (feats, voxel_of, counts),
        "trilinear_weights": (points, GRID, coors),
        "spdevoxelize": (feats[: len(coors)], *corners),
        "furthest_point_sample": (xyz, len(centres)),
        "ball_query": (xyz, centres, 0.8, 32),
        "knn": (xyz, centres, 16),
        "three_nn": (centres, xyz),
        "group_points": (feats, ops.ball_query(xyz, centres, 0.8, 32)),
        "three_interpolate": (feats[: len(centres)], near.rows, torch.rand(count, 3)),
        "points_in_boxes": (xyz, rois),
        "roiaware_pool3d": (xyz, feats, rois, 12),
        "roipoint_pool3d": (xyz, feats, rois, 512),
        "box_iou_rotated": (flat, flat[: len(rois)]),
        "boxes_iou3d": (boxes, rois),
        "nms": (upright, scores, 0.2),
        "nms_rotated": (flat, scores, 0.2),
        "nms3d": (boxes, scores, 0.2),
        "bev_pool": (feats, cells, 1, 1, 128, 128),
        "bev_splat": (feats[: len(bins)], torch.rand(bins.shape), bins, 128**2),
        "deformable_attention": (
            *(torch.randn(1, side**2, 8, CHANNELS), [(side, side)]),
            *(spots, torch.rand(spots.shape[:-1])),
        ),
    }
    return {name: _beside_one_pass(getattr(ops, name), *x) for name, x in arguments.items()}


def _layer_calls(points: Tensor) -> Calls:
    count, geometry = len(points), (GRID.voxel_size, GRID.point_cloud_range)
    voxels, coors, counts = ops.hard_voxelize(points, GRID, MOST_POINTS, count)
    feats, cells = torch.randn(count, CHANNELS), ops.dynamic_voxelize(points, GRID)
    indices, rows = torch.nn.functional.pad(coors, (1, 0)), feats[: len(coors)]
    calls: Calls = {
        "Voxelization": (
            functools.partial(mmvoxel.Voxelization(*geometry, MOST_POINTS, count), points),
            lambda: ops.hard_voxelize(points, GRID, MOST_POINTS, count),
        ),
        "DynamicScatter": (
            functools.partial(mmvoxel.DynamicScatter(*geometry, False), feats, cells),
            lambda: ops.dynamic_scatter(feats, cells),
        ),
        "MeanVoxelEncoder": _beside_one_pass(mmvoxel.MeanVoxelEncoder(4), voxels, counts),
    }

    def on_new_tensor(layer: torch.nn.Module, features: Tensor, cells: Tensor) -> Tensor:
        return layer(sparse.SparseConvTensor(features, cells, [33, 800, 800], 1)).features

    for layer in (
        sparse.SubMConv3d(CHANNELS, CHANNELS, 3),
        sparse.SparseConv3d(CHANNELS, CHANNELS, 3, 2),
        sparse.SparseConvTranspose3d(CHANNELS, CHANNELS, 2, 2),
        sparse.SparseMaxPool3d(2),
    ):
        calls[type(layer).__name__] = _beside_one_pass(on_new_tensor, layer, rows, indices)
    return calls


def _reader_calls(points: Tensor, folder: Path) -> Calls:
    """The floor is the format's own library, or for a plain binary file, reading its bytes."""
    import laspy
    from pyarrow import csv, feather, table

    cloud, names = points.numpy(), ["x", "y", "z", "intensity"]
    paths = {
        x: folder / f"cloud.{x}" for x in ("bin", "npy", "pcd", "ply", "csv", "feather", "laz")
    }
    headers = {
        "bin": "",
        "pcd": "FIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\n"
        f"WIDTH {len(cloud)}\nHEIGHT 1\nPOINTS {len(cloud)}\nDATA binary\n",
        "ply": f"ply\nformat binary_little_endian 1.0\nelement vertex {len(cloud)}\n"
        + "".join(f"property float {name}\n" for name in names)
        + "end_header\n",
    }
    for suffix, header in headers.items():
        paths[suffix].write_bytes(header.encode() + cloud.tobytes())
    np.save(paths["npy"], cloud)
    csv.write_csv(table(list(cloud.T), names), paths["csv"])
    feather.write_feather(table(list(cloud.T), names), paths["feather"])
    packed = laspy.create()
    packed.x, packed.y, packed.z = cloud.T[:3]
    packed.write(paths["laz"])
    floors = {"npy": np.load, "csv": csv.read_csv, "feather": feather.read_table, "laz": laspy.read}
    return {
        f"read_points, .{suffix}": (
            functools.partial(mmvoxel.read_points, path),
            functools.partial(floors.get(suffix, Path.read_bytes), path),
        )
        for suffix, path in paths.items()
    }


def run(simulated: bool, seconds: float, sizes: tuple[int, int] = (SMALL, LARGE)) -> Iterator[str]:
    """The lines of a table: milliseconds, and in parentheses, that time over the floor's."""
    torch.manual_seed(0)
    cells: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ops.MaxVoxelsWarning)
        for points in (_cloud(count, simulated) for count in sizes):
            calls = {**_op_calls(points), **_layer_calls(points)}
            for name, pair in {**calls, **_reader_calls(points, Path(folder))}.items():
                named = dict(zip(("ours", "floor"), pair))
                ms = measure.median_milliseconds(named, torch.device("cpu"), seconds)
                ratio = ms["ours"] / ms["floor"]
                cells.setdefault(name, []).append(f"{ms['ours']:.3g} ({ratio:.1f}x)")
    yield "| Function | {:,} points | {:,} points |\n|---|---|---|".format(*sizes)
    for name, own in cells.items():
        yield f"| {name} | {' | '.join(own)} |"
