"""The image backbone: the first stages of one of torchvision's ResNets."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, Mapping

from torch import Tensor, nn

from ...errors import InputError
from ...extras import naming_extras
from ...io.pretrained import read_pretrained

NAMES = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
_STEM = ("conv1", "bn1", "relu", "maxpool")


class ImageBackbone(nn.Module):
    """The defaults are MapTRv2's. Its weights have torchvision's names, which are timm's too.

    Args:
        stages: 1 to 4, for a stride of 4 to 32.
        pretrained: its first weights, as `read_pretrained` takes them.
        frozen_stages: how many do not train. From 1, the stem is frozen with them.
        frozen_norms: whether every norm keeps its statistics, scale and shift.
    """

    def __init__(
        self,
        name: str = "resnet50",
        stages: int = 4,
        pretrained: str | None = None,
        frozen_stages: int = 1,
        frozen_norms: bool = True,
    ) -> None:
        with naming_extras():
            from torchvision import models

        super().__init__()
        if name not in NAMES or stages not in range(1, 5) or frozen_stages not in range(stages + 1):
            raise InputError(
                f"the backbone has name={name!r}, stages={stages} and frozen_stages={frozen_stages}"
                f", but needs one of {', '.join(NAMES)}, 1 to 4 stages, and no more frozen ones"
            )
        whole, layers = getattr(models, name)(), [f"layer{1 + at}" for at in range(stages)]
        for part in (*_STEM, *layers):
            self.add_module(part, getattr(whole, part))
        self.channels: int = whole.fc.in_features >> (4 - stages)
        self.stride: int = 2 << stages
        self.pretrained, self.frozen_norms, self._has_weights = pretrained, frozen_norms, False
        self._frozen = [*_STEM, *layers[:frozen_stages]] if frozen_stages else []
        for key, module in self.named_modules():
            is_frozen_norm = frozen_norms and isinstance(module, nn.BatchNorm2d)
            if key in self._frozen or is_frozen_norm:
                module.requires_grad_(False)
        self.train()

    def train(self, mode: bool = True) -> ImageBackbone:
        super().train(mode and not self.frozen_norms)  # only the norms have a mode
        for part in self._frozen:
            getattr(self, part).eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        for part in self.children():
            images = part(images)
        return images

    def _misfits(self, weights: Mapping[str, Tensor], prefix: str = "") -> list[str]:
        return [
            key
            for key, own in self.state_dict().items()
            if own.dim() and getattr(weights.get(prefix + key), "shape", None) != own.shape
        ]

    def _load_from_state_dict(self, weights: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self._has_weights = not self._misfits(weights, prefix)
        super()._load_from_state_dict(weights, prefix, *rest)

    def load_pretrained(self) -> str | None:
        """Unless a checkpoint has supplied every weight. Returns a line for the log."""
        if self._has_weights:
            return None
        if not self.pretrained:
            if self._frozen or self.frozen_norms:
                raise InputError(
                    "the image backbone has frozen parts, but nothing gives it weights; set its "
                    "`pretrained`, or frozen_stages=0 and frozen_norms=False"
                )
            return None
        weights = read_pretrained(self.pretrained)
        misfits = self._misfits(weights)
        if misfits:
            raise InputError(
                f"{self.pretrained} has no {misfits[0]} that fits the image backbone; give "
                "`pretrained` the weights of the ResNet that `name` says"
            )
        self.load_state_dict(OrderedDict(weights), strict=False)
        return f"The image backbone starts from {self.pretrained}"
