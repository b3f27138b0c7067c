"""Tells from a run's losses whether it has blown up, and whether it has come back."""

from __future__ import annotations

import dataclasses
from statistics import median_low

WINDOW = 50  # steps, whose median is a run's usual loss
RECOVERY_WINDOW = 9
MAX_GROWTH = 1000  # over the usual loss. Until the window is full, no less counts as a blow-up.
BLOW_UP = 10
NOISE = 2


@dataclasses.dataclass
class LossHistory:
    """Checkpoints record it, so that a resumed run is held to what the run had reached."""

    level: float = 0  # the lowest usual loss so far, or else the first loss; at least 1
    recent: list[float] = dataclasses.field(default_factory=list)
    peak: float = 0  # of a blow-up that the run has not come back from

    def add(self, loss: float) -> None:
        was_full = len(self.recent) == WINDOW
        self.level = self.level or max(loss, 1.0)
        self.recent = [*self.recent, loss][-WINDOW:]
        if loss > self.level * (BLOW_UP if was_full else MAX_GROWTH):
            self.peak = max(self.peak, loss)
        elif max(loss, median_low(self.recent[-RECOVERY_WINDOW:])) <= NOISE * self.level:
            self.peak = 0
        if len(self.recent) == WINDOW and not self.peak:
            usual = max(median_low(self.recent), 1.0)
            self.level = min(self.level, usual) if was_full else usual

    @property
    def is_usual(self) -> bool:
        """Whether the last step's weights were about as good as any before them."""
        return not self.peak and max(self.recent[-1:], default=0) <= NOISE * self.level

    @property
    def has_exploded(self) -> bool:
        return max(self.recent[-1:], default=0) > MAX_GROWTH * self.level

    @property
    def stays_high(self) -> bool:
        """One high loss may come from its batch alone."""
        return bool(self.peak) and min(self.recent[-2:]) > NOISE * self.level

    def describe(self) -> str:
        said = f"the loss has grown from {self.level:.3g} to {self.peak:.3g}"
        return said if self.recent[-1] == self.peak else f"{said}, and is {self.recent[-1]:.3g} now"
