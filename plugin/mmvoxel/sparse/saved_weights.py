"""Tells in which layout a checkpoint holds a convolution's weight, and converts it.

The names are spconv's: K is the output channels, RS the kernel's axes, and C the input channels.
mmcv and spconv 1 save RSCK, and spconv saves KRSC from 2.2. Before that, spconv 2 saved RSKC for a
layer with the `Native` algorithm, and KRSC for the others.
"""

from __future__ import annotations

import os
from typing import Sequence

from torch import Tensor

from ..errors import InputError

VARIABLE = "SPCONV_SAVED_WEIGHT_LAYOUT"
_OUTPUT_AXIS = {"KRSC": 0, "RSKC": -2, "RSCK": -1}  # the other axes keep their order
_LAYOUTS = tuple(_OUTPUT_AXIS)
# The last layout that a shape showed, by the layout that its layer holds, as a model may have both.
# Each load has a list for its errors, which identifies it.
_last_shown: dict[str, tuple[object, str]] = {}


def _named_layout() -> str:
    layout = os.environ.get(VARIABLE, "")
    if layout not in ("", *_LAYOUTS):
        raise InputError(f"{VARIABLE} is {layout!r}, but it must be one of {', '.join(_LAYOUTS)}")
    return layout


def fitting_layouts(
    saved: Tensor, kernel_size: Sequence[int], inputs: int, outputs: int
) -> list[str]:
    shapes = (
        (outputs, *kernel_size, inputs),
        (*kernel_size, outputs, inputs),
        (*kernel_size, inputs, outputs),
    )
    return [layout for layout, shape in zip(_LAYOUTS, shapes) if saved.shape == shape]


def choose_layout(fitting: Sequence[str], held: str, load: object) -> str | None:
    """With as many inputs as outputs, a shape fits both RSKC and RSCK.

    An earlier weight of the same load then decides, or else the user's variable.
    """
    if len(fitting) == 1:
        _last_shown[held] = load, fitting[0]
        return fitting[0]
    last_load, last = _last_shown.get(held, (None, ""))
    earlier = last if last_load is load else ""
    beside_it = "RSKC" if earlier == "KRSC" else ""  # only spconv 2.1 mixes layouts
    newest = "" if held == "RSCK" and held in fitting else "KRSC"
    return next((x for x in (earlier, _named_layout(), beside_it, newest) if x in fitting), None)


def converted(saved: Tensor, layout: str, held: str) -> Tensor:
    return saved.movedim(_OUTPUT_AXIS[layout], _OUTPUT_AXIS[held])
