"""From image features to each pixel's depths and the features that it carries."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ...extras import naming_extras
from ...sparse.norms import call_on_rows
from ..blocks import conv_block

CALIBRATION_WIDTH = 22
DILATIONS = (6, 12, 18)


def _gate(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(CALIBRATION_WIDTH, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.Sigmoid(),
    )


class Aspp(nn.Module):
    """Atrous spatial pyramid pooling: a pixel sees itself, three wide rings and the whole image."""

    def __init__(self, width: int, branch_width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            [
                conv_block(width, branch_width, kernel=1),
                *(conv_block(width, branch_width, dilation=each) for each in DILATIONS),
            ]
        )
        self.whole_image = nn.Conv2d(width, branch_width, 1, bias=False)
        self.whole_image_norm = nn.BatchNorm1d(branch_width)
        self.output = conv_block((len(self.branches) + 1) * branch_width, width, kernel=1)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x: Tensor) -> Tensor:
        found = [branch(x) for branch in self.branches]
        mean = self.whole_image(x.mean((2, 3), keepdim=True)).flatten(1)
        mean = call_on_rows(self.whole_image_norm, mean).relu()  # one row for a lone camera
        found.append(mean[..., None, None].expand_as(found[0]))
        return self.dropout(self.output(torch.cat(found, 1)))


class DepthNet(nn.Module):
    """BEVDepth's, in which a camera's calibration gates the channels."""

    def __init__(self, width: int, bins: int, blocks: int, aspp_channels: int) -> None:
        with naming_extras():
            from torchvision.models.resnet import BasicBlock

        super().__init__()
        self.calibration_norm = nn.BatchNorm1d(CALIBRATION_WIDTH)
        self.reduce = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(inplace=True)
        )
        self.context_gate, self.depth_gate = _gate(width), _gate(width)
        self.context = nn.Conv2d(width, width, 1)
        self.blocks = nn.Sequential(*(BasicBlock(width, width) for _ in range(blocks)))
        self.aspp = Aspp(width, aspp_channels) if aspp_channels else nn.Identity()
        self.depth = nn.Conv2d(width, bins, 1)

    def forward(self, features: Tensor, calibration: Tensor) -> tuple[Tensor, Tensor]:
        """(V, width, h, w) and (V, 22) give (V, bins, h, w) logits and (V, width, h, w) context."""
        camera, x = call_on_rows(self.calibration_norm, calibration), self.reduce(features)
        for_depth = x * self.depth_gate(camera)[..., None, None]
        for_context = x * self.context_gate(camera)[..., None, None]
        return self.depth(self.aspp(self.blocks(for_depth))), self.context(for_context)
