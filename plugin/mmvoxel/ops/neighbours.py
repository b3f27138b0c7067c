"""Which input rows each output of a sparse convolution reads."""

from __future__ import annotations

import math
from ctypes import addressof
from typing import NamedTuple, Sequence

from torch import Tensor

from .._native import abi
from .._native.launch import Launcher
from ..checks import check_size


class Neighbours(NamedTuple):
    table: Tensor  # (outputs, taps) input rows, -1 where empty
    inverse: Tensor | None  # (inputs, taps) output rows; None if that is `table` with taps reversed


def output_shape(
    shape: Sequence[int], kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> tuple[int, ...]:
    return tuple((n + 2 * p - k) // s + 1 for n, k, s, p in zip(shape, kernel, stride, padding))


def submanifold_neighbours(sites: Tensor, kernel: tuple[int, ...]) -> Neighbours:
    """`sites` is (N, 4) contiguous int32, and the kernel is odd."""
    launcher = Launcher(sites.device)
    window = abi.Window(kernel, (1, 1, 1))
    table = launcher.empty(len(sites), math.prod(kernel))
    args = abi.NeighboursArgs(addressof(window), sites.data_ptr(), len(sites))
    args.table = table.data_ptr()
    launcher.run("mmv_submanifold_table", args)
    return Neighbours(table, None)


def strided_neighbours(
    sites: Tensor,
    shape: Sequence[int],
    kernel: tuple[int, ...],
    stride: tuple[int, ...],
    padding: tuple[int, ...],
) -> tuple[Neighbours, Tensor]:
    """Also returns the output sites, sorted."""
    reach = math.prod(-(-k // s) for k, s in zip(kernel, stride))
    check_size("pairs of a site and an output", len(sites) * reach)
    launcher = Launcher(sites.device)
    window = abi.Window(kernel, stride, padding, output_shape(shape, kernel, stride, padding))
    args = abi.NeighboursArgs(addressof(window), sites.data_ptr(), len(sites))
    launcher.run("mmv_strided_plan", args)
    taps = math.prod(kernel)
    table, inverse = launcher.empty(args.outputs, taps), launcher.empty(len(sites), taps)
    output_sites = launcher.empty(args.outputs, 4)
    args.table, args.inverse_table = table.data_ptr(), inverse.data_ptr()
    args.output_sites = output_sites.data_ptr()
    launcher.run("mmv_strided_write", args)
    return Neighbours(table, inverse), output_sites
