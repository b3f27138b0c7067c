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
_LAYOUTS = "KRSC", "RSKC", "RSCK"
# The last layout that a shape showed. Each load has a list for its errors, which identifies it.
_last_shown: tuple[object, str] = (None, "")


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


def choose_layout(fitting: Sequence[str], load: object) -> str | None:
    """With as many inputs as outputs, a shape fits both RSKC and RSCK.

    The user's variable then decides, or else an earlier weight of the same load.
    """
    global _last_shown
    if len(fitting) == 1:
        _last_shown = load, fitting[0]
        return fitting[0]
    earlier = _last_shown[1] if _last_shown[0] is load else ""
    beside_it = "RSKC" if earlier == "KRSC" else ""  # only spconv 2.1 mixes layouts
    return next((x for x in (_named_layout(), earlier, "KRSC", beside_it) if x in fitting), None)


def to_krsc(saved: Tensor, layout: str) -> Tensor:
    return saved if layout == "KRSC" else saved.movedim(-2 if layout == "RSKC" else -1, 0)
