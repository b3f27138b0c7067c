"""One MinkUNet34 on our own layers, on each front end, and on MinkowskiEngine if it imports."""

from __future__ import annotations

import functools
import operator
from types import SimpleNamespace
from typing import Any, Callable, Iterator

import torch
from torch import Tensor, nn

from mmvoxel import sparse
from mmvoxel.standins.packages.cell_layers import FUSED_SEQUENCES
from mmvoxel.standins.packages.minkowski import MINKOWSKI
from mmvoxel.standins.packages.spconv import SPCONV
from mmvoxel.standins.packages.torchsparse import TORCHSPARSE

from . import measure
from .peers import find

OURS = "mmvoxel.sparse"
VOXEL_SIZE, SIDE = 0.05, 2**13
DOWN, UP = [(32, 2), (64, 3), (128, 4), (256, 6)], [(256, 2), (128, 2), (96, 2), (96, 2)]


def _library(convolution: Callable[..., nn.Module], **parts: Any) -> Any:
    """`convolution` takes (k, k, k, in, out) weights, a stride of -2, 1 or 2, and the level."""
    return SimpleNamespace(convolution=convolution, **parts)


def _loaded(layer: nn.Module, weights: Tensor) -> nn.Module:
    (own,) = layer.parameters()
    own.data.copy_(weights.reshape(own.shape))
    return layer


def _on_grids(names: Any, has_outputs_last: bool = False) -> Any:
    def convolution(weights: Tensor, stride: int, level: int) -> nn.Module:
        size, _, _, inputs, outputs = weights.shape
        kind: Any = {1: names.SubMConv3d, -2: names.SparseInverseConv3d}.get(stride)
        kind = kind or functools.partial(names.SparseConv3d, stride=2)
        layer = kind(inputs, outputs, size, bias=False, indice_key=(size, level))
        return _loaded(layer, weights if size == 1 or has_outputs_last else weights.movedim(-1, 0))

    return _library(
        convolution,
        chain=names.SparseSequential,
        norm=nn.BatchNorm1d,
        relu=nn.ReLU,
        cat=lambda a, b: a.replace_feature(torch.cat([a.features, b.features], 1)),
        tensor=lambda x, cells: names.SparseConvTensor(x, cells, [SIDE] * 3, 1),
        features=operator.attrgetter("features"),
    )


def _torchsparse(version: str) -> Any:
    modules = TORCHSPARSE[version].modules
    top, layers = (SimpleNamespace(**modules[f"torchsparse{x}"]) for x in ("", ".nn"))

    def tensor(features: Tensor, cells: Tensor) -> Any:
        if version == "2.1":  # without a range, it would drop the last cells of a strided layer
            return top.SparseTensor(features, cells, spatial_range=(1, SIDE, SIDE, SIDE))
        return top.SparseTensor(features, cells.roll(-1, 1))

    def convolution(weights: Tensor, stride: int, level: int) -> nn.Module:
        sizes = *weights.shape[3:], len(weights), abs(stride)
        layer = layers.Conv3d(*sizes, transposed=stride < 0)
        return _loaded(layer, weights.transpose(0, 2) if len(weights) % 2 else weights)

    return _library(
        convolution,
        chain=nn.Sequential,
        norm=layers.BatchNorm,
        relu=layers.ReLU,
        cat=lambda *both: top.cat(both),
        tensor=tensor,
        features=operator.attrgetter("F"),
    )


def _minkowski(names: Any) -> Any:
    def convolution(weights: Tensor, stride: int, level: int) -> nn.Module:
        kind = names.MinkowskiConvolutionTranspose if stride < 0 else names.MinkowskiConvolution
        layer = kind(*weights.shape[3:], len(weights), abs(stride), dimension=3)
        return _loaded(layer, weights.transpose(0, 2))

    return _library(
        convolution,
        chain=nn.Sequential,
        norm=names.MinkowskiBatchNorm,
        relu=names.MinkowskiReLU,
        cat=names.cat,
        tensor=names.SparseTensor,
        features=operator.attrgetter("F"),
    )


class _Block(sparse.SparseModule):
    def __init__(self, body: nn.Module, shortcut: nn.Module, relu: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut, self.relu = body, shortcut, relu

    def forward(self, x: Any) -> Any:
        return self.relu(self.body(x) + self.shortcut(x))


class MinkUNet34(nn.Module):
    """mmdet3d's `minkunet34_w32`, with the same weights on every library."""

    def __init__(self, library: Any) -> None:
        super().__init__()
        self.library, self._random = library, torch.Generator().manual_seed(0)
        self.stem = library.chain(*self._unit(4, 32, 3, 1, 0), *self._unit(32, 32, 3, 1, 0))
        self.down, self.up, self.after_up = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        widths = [32]
        for level, (width, blocks) in enumerate(DOWN):
            halving = self._unit(widths[-1], widths[-1], 2, 2, level)
            self.down.append(
                library.chain(*halving, *self._blocks(widths[-1], width, blocks, level + 1))
            )
            widths.append(width)
        below = widths.pop()
        for width, blocks in UP:
            level = len(widths) - 1
            self.up.append(library.chain(*self._unit(below, width, 2, -2, level)))
            self.after_up.append(
                library.chain(*self._blocks(width + widths.pop(), width, blocks, level))
            )
            below = width

    def _unit(self, inputs: int, outputs: int, size: int, stride: int, level: int) -> list[Any]:
        weights = torch.randn(size, size, size, inputs, outputs, generator=self._random)
        convolution = self.library.convolution(weights / (size**2 * inputs) ** 0.5, stride, level)
        return [convolution, self.library.norm(outputs), self.library.relu(True)]

    def _blocks(self, inputs: int, width: int, count: int, level: int) -> Iterator[nn.Module]:
        chain = self.library.chain
        for each in [inputs, *[width] * (count - 1)]:
            body = self._unit(each, width, 3, 1, level) + self._unit(width, width, 3, 1, level)
            shortcut = self._unit(each, width, 1, 1, level)[:2] if each != width else []
            yield _Block(chain(*body[:-1]), chain(*shortcut), chain(body[-1]))

    def forward(self, features: Tensor, cells: Tensor) -> Tensor:
        levels = [self.stem(self.library.tensor(features, cells))]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        x = levels.pop()
        for up, stage in zip(self.up, self.after_up):
            x = stage(self.library.cat(up(x), levels.pop()))
        return self.library.features(x)


def _step(model: nn.Module, *inputs: Tensor) -> None:
    torch.autograd.grad(model(*inputs).square().mean(), list(model.parameters()))


def run(points: Tensor, seconds: float) -> Iterator[str]:
    """Each call starts from the cells, so it builds all of its tables."""
    cells = (points[:, :3] / VOXEL_SIZE).floor().int() + SIDE // 2
    cells, rows = nn.functional.pad(cells, (1, 0)).unique(dim=0, return_inverse=True)
    inputs = points.new_zeros(len(cells), 4).index_copy(0, rows, points[:, :4]), cells
    libraries = {
        OURS: _on_grids(sparse),
        "spconv.pytorch": _on_grids(SimpleNamespace(**SPCONV.modules["spconv.pytorch"])),
        "spconv 1": _on_grids(SimpleNamespace(**SPCONV.modules["spconv"]), has_outputs_last=True),
    }
    libraries.update({f"torchsparse=={each}": _torchsparse(each) for each in TORCHSPARSE})
    libraries["minkowski"] = _minkowski(SimpleNamespace(**MINKOWSKI.modules["MinkowskiEngine"]))
    if find("SparseTensor", "MinkowskiEngine"):
        libraries["MinkowskiEngine itself"] = _minkowski(__import__("MinkowskiEngine"))
    models = {name: MinkUNet34(each).to(points.device).eval() for name, each in libraries.items()}
    with torch.no_grad(), FUSED_SEQUENCES:  # as while either library is replaced
        calls = {name: functools.partial(model, *inputs) for name, model in models.items()}
        expected = calls[OURS]()
        for name in (
            x for x in calls if not measure.agree([expected], [calls[x]()], exactly=False)
        ):
            raise AssertionError(f"{name} and {OURS} disagree")
        forward = measure.median_milliseconds(calls, points.device, seconds)
    calls = {name: functools.partial(_step, x.train(), *inputs) for name, x in models.items()}
    step = measure.median_milliseconds(calls, points.device, seconds)
    yield f"{len(cells):,} cells, torch {torch.__version__}\n"
    yield "| Front end | Inference, ms | Ratio | Step, ms | Ratio |"
    yield "|---" * 5 + "|"
    for name in models:
        figures = (f"{x[name]:,.0f} | {x[name] / x[OURS]:.2f}x" for x in (forward, step))
        yield f"| {name} | {' | '.join(figures)} |"
