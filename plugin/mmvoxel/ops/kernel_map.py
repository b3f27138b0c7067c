"""The kernel map: which input row each tap of each output row reads."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor


class KernelMap(NamedTuple):
    """A neighbour table and its inverse, each with the order in which CUDA visits its rows."""

    table: Tensor  # (outputs, taps): the input row, or -1
    order: Tensor | None
    inverse: Tensor  # (inputs, taps): the output row, or -1
    inverse_order: Tensor | None
    # An odd submanifold kernel's inverse is its own table, read from the last tap to the first.
    mirrored: bool = False
    inverse_mirrored: bool = False
    # For each input and each output row, the first row with the same cell, or None if no cell
    # repeats. Only those first rows are in the tables; `sparse.apply_map` deals with the others.
    first_inputs: Tensor | None = None
    first_outputs: Tensor | None = None
    centre: int | None = None  # if cells repeat: the tap, if any, at which a row reads itself

    @property
    def tables(self) -> tuple[Tensor, Tensor | None, Tensor, Tensor | None, bool, bool]:
        """The fields that the convolution ops take."""
        return self[:6]

    def inverted(self) -> KernelMap:
        """The map from the outputs back to the inputs."""
        tables = *self[2:4], *self[:2], self.inverse_mirrored, self.mirrored
        return KernelMap(*tables, self.first_outputs, self.first_inputs, self.centre)


def identity_map(like: Tensor) -> KernelMap:
    """One tap, with which each row of `like` reads only itself."""
    rows = torch.arange(like.shape[0], dtype=torch.int32, device=like.device)[:, None]
    return KernelMap(rows, None, rows, None)
