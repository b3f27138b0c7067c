"""A checkpoint, whichever runner saved it."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

from ..layers.axis_order import order_of_weights

RECORD, RECORD_VERSION = "mmvoxel", 1  # the key that training adds to a checkpoint's `meta`


class Checkpoint(NamedTuple):
    name: str
    weights: dict[str, Any]
    recorded: Mapping[str, Any]  # what the weights mean
    config: Mapping[str, Any]  # the settings that it was trained with, or none
    content: dict[str, Any]  # the whole file
    meta: dict[str, Any]
    runner: str
    optimizer: str  # its class's name, if the config tells
    notes: dict[str, Any]  # what the runner's hooks kept, such as the best score so far

    def meaning(self) -> dict[str, Any]:
        """The weights' own axis order wins, since `swap_axis_order` leaves `meta` as it was."""
        order = order_of_weights(self.weights)
        return {**self.recorded, **({"coord_order": order} if order else {})}
