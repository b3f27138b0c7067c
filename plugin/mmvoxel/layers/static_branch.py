"""The lidar branch as one native call, which a CUDA graph can hold."""

from __future__ import annotations

import math
import os
import threading
import weakref
from ctypes import byref, c_char
from pathlib import Path
from typing import Sequence

import torch
from torch import Tensor
from torch.types import Device

from .._native import abi, loader
from .._native.arguments import Clouds, empty
from .._native.launch import Call
from ..checks import as_clouds
from ..errors import InputError
from .branch_file import branch_file
from .lidar_branch import LidarBranch


class StaticBranch:
    """A `LidarBranch` for inference at fixed capacities, as one call that never waits for a GPU.

    It keeps the weights, the device, the dtype (autocast's, if that is on) and the TF32 setting as
    they are when it is made. It has no gradient. Its calls share one workspace, so on a GPU make
    them all on one stream. Keep it for as long as any CUDA graph that has captured it.

    Args:
        branch: a `LidarBranch` in eval mode, with the mean voxel encoder and mmvoxel's
            `SparseEncoder` with batch norms.
        max_points: the points of each cloud that there is room for. Later ones are dropped.
        batch_size: the number of clouds in every call.
        max_rows: the whole batch's rows that there is room for in each level: first the voxels,
            then the outputs of each strided layer. One number serves for all. The default holds
            every voxel, and in each later level twice as many rows, or 131,072 for each sample.

    Example:
        >>> from mmvoxel import LidarBranch, StaticBranch
        >>> branch = LidarBranch(
        ...     voxelize=dict(voxel_size=[1, 1, 0.2], point_cloud_range=[0, 0, 0, 16, 32, 8]),
        ...     backbone=dict(in_channels=4),
        ... ).eval()
        >>> bev, overflowed = StaticBranch(branch, max_points=500)([torch.rand(100, 4)])
        >>> tuple(bev.shape), bool(overflowed)
        ((1, 256, 4, 2), False)
    """

    def __init__(
        self,
        branch: LidarBranch,
        max_points: int,
        batch_size: int = 1,
        max_rows: int | Sequence[int] | None = None,
    ) -> None:
        file = branch_file(branch, max_points, batch_size, max_rows)
        takes_wider = branch.voxel_encoder.num_features is not None
        self.__setstate__((file, next(branch.backbone.parameters()).device, takes_wider))

    @classmethod
    def load(cls, file: str | os.PathLike[str] | bytes, device: Device = "cpu") -> StaticBranch:
        """Opens on `device` the `file` that `mmvoxel export --split` wrote: a path, or bytes."""
        static = cls.__new__(cls)
        content = file if isinstance(file, bytes) else Path(file).read_bytes()
        static.__setstate__((content, torch.empty(0, device=device).device, False))
        return static

    def __getstate__(self) -> tuple[bytes, torch.device, bool]:
        return self._file, self._device, self._takes_wider

    def __setstate__(self, state: tuple[bytes, torch.device, bool]) -> None:
        self._file, self._device, self._takes_wider = state
        self._native, library = abi.STRUCTS["branch"](), loader.library()
        call = Call("branch_create", self._device, file_bytes=len(self._file))
        call.point_to("file", (c_char * len(self._file)).from_buffer_copy(self._file))
        call.point_to("branch", self._native)
        call.run()
        weakref.finalize(self, library.mmv_branch_destroy, byref(self._native))
        size = library.mmv_branch_workspace_bytes(byref(self._native))
        self._workspace = empty(self._device, size, dtype=torch.uint8)
        self._in_use = threading.Lock()
        if self._device.type == "cuda":  # a driver before CUDA 12.3 may load no kernel in a capture
            shape = 1, self._native.point_columns
            self([torch.full(shape, math.nan, device=self._device)] * self._native.samples)

    def __call__(self, points: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Encodes a batch of clouds.

        Args:
            points: a list of `batch_size` float clouds, each (N, C) with x, y, z first. Points
                that are not finite are left out, so NaN can fill a CUDA graph's input up.

        Returns:
            The (B, channels, Y, X) map, and a bool scalar on the same device: whether
            `max_points`, `max_rows` or the voxelizer's `max_voxels` dropped anything. If it is
            False, the map is the `LidarBranch`'s.
        """
        native = self._native
        call = Call("branch_enqueue", self._device, clouds=Clouds(self._checked(points), True))
        call.point_to("branch", native)
        sizes = "samples", "map_channels", "height", "width", "map_dtype"
        call.sizes.update({name: getattr(native, name) for name in sizes})
        results = call.output("bev"), call.output("overflowed")
        call.launcher.use(self._workspace)
        with self._in_use:
            call.run()
        return results

    def _checked(self, points: Sequence[Tensor]) -> list[Tensor]:
        (clouds, _), samples = as_clouds(points), self._native.samples
        found, columns = clouds[0].shape[1], self._native.point_columns
        if len(clouds) != samples:
            raise InputError(
                f"there are {len(clouds)} clouds, but batch_size is {samples}; fill a short batch "
                f"up with empty clouds, of shape (0, {found})"
            )
        if found < columns or (found > columns and not self._takes_wider):
            raise InputError(
                f"the points have {found} columns, but the branch reads {columns}; make "
                "in_channels match the columns that the points are loaded with"
            )
        if clouds[0].device != self._device:
            raise ValueError(
                f"the points are on {clouds[0].device}, and the branch on {self._device}"
            )
        return clouds if found == columns else [cloud[:, :columns] for cloud in clouds]
