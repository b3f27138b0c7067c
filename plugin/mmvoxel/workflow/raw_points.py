"""The first step of an exported model, which takes its points as the files have them."""

from __future__ import annotations

from torch import Tensor

from ..checks import check_floats, check_shape
from ..data.sweeps import POINT_COLUMNS


def features_of(points: Tensor, intensity_scale: float) -> Tensor:
    """What `data.sweeps.as_features` makes of a merged cloud."""
    check_floats("points", points)
    check_shape("points", points, (None, len(POINT_COLUMNS)), points)
    features = points * points.new_tensor([1, 1, 1, intensity_scale, 1])
    is_sound = features.isfinite().all(1) & (features[:, :3] != 0).any(1)
    return features.index_select(0, is_sound.nonzero().squeeze(1))
