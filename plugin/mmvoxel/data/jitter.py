"""MapTR's random change of an image's colours."""

from __future__ import annotations

import numpy as np

BRIGHTNESS, CONTRAST, SATURATION, HUE_DEGREES = (-32, 32), (0.5, 1.5), (0.5, 1.5), (-18, 18)


def jitter_colours(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(H, W, 3) float32 RGB, which is not clipped. Each change has an even chance."""
    import cv2

    def draw(span: tuple[float, float], unchanged: float) -> float:
        return float(rng.uniform(*span)) if rng.random() < 0.5 else unchanged

    contrast = draw(CONTRAST, 1)
    before, after = (contrast, 1) if rng.random() < 0.5 else (1, contrast)
    hsv: np.ndarray = cv2.cvtColor((image + draw(BRIGHTNESS, 0)) * before, cv2.COLOR_RGB2HSV)
    hsv[..., 1] *= draw(SATURATION, 1)
    hsv[..., 0] = (hsv[..., 0] + draw(HUE_DEGREES, 0)) % 360
    image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB) * after
    return image[..., rng.permutation(3)] if rng.random() < 0.5 else image
