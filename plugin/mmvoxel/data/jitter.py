"""MapTR's changes to an image's colours. A loader draws them, and the model's device makes them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

BRIGHTNESS, CONTRAST, SATURATION, HUE_DEGREES = (-32, 32), (0.5, 1.5), (0.5, 1.5), (-18, 18)
_TINY = float(np.finfo(np.float32).eps)
_HUES = (5, 3, 1)  # in sixths of a turn: how far each of red, green and blue is from falling


class Jitter(NamedTuple):
    brightness: float = 0
    contrast: float = 1
    saturation: float = 1
    hue: float = 0
    channels: tuple[int, ...] = (0, 1, 2)

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Jitter:
        """Each change has an even chance."""
        spans = zip((BRIGHTNESS, CONTRAST, SATURATION, HUE_DEGREES), cls())
        values = [rng.uniform(*span) if rng.random() < 0.5 else same for span, same in spans]
        channels = rng.permutation(3).tolist() if rng.random() < 0.5 else range(3)
        return cls._make([*values, tuple(channels)])

    def apply(self, image: Tensor) -> Tensor:
        """(3, H, W) RGB gives float32, which is not clipped."""
        image = (image.float() + self.brightness) * self.contrast
        if self.saturation != 1 or self.hue or self.brightness < 0:
            return torch.stack(self._through_hsv(image))
        return torch.stack([image[channel] for channel in self.channels])

    def _through_hsv(self, image: Tensor) -> list[Tensor]:
        """As OpenCV goes there and back, which also changes a pixel that is darker than black."""
        (red, green, blue), value = image, image.amax(0)
        chroma = value - image.amin(0)
        hue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
        hue = torch.where(value == red, green - blue, hue) / (chroma + _TINY) + self.hue / 60
        chroma = chroma * value / (value.abs() + _TINY) * self.saturation
        turns = ((hue + _HUES[channel]) % 6 for channel in self.channels)
        return [value - chroma * torch.min(turn, 4 - turn).clamp(0, 1) for turn in turns]
