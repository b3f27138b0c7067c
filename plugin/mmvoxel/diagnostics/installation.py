"""What is installed and built, and how to mend what is not: the lines of `mmvoxel doctor`."""

from __future__ import annotations

import platform
from types import ModuleType
from typing import Iterator, NamedTuple, Sequence

import torch

from .. import ops, sparse
from .._native import abi, loader
from ..other_packages import distributions_of, pips_version, version_of
from ..standins.survey import survey_project

PACKAGES = ("torch", "numpy", "mmcv", "mmengine", "mmdet", "mmdet3d", "spconv")
JETSONS = {53, 62, 72, 87, 101, 110}  # by compute capability


class Line(NamedTuple):
    topic: str
    text: str
    is_problem: bool = False


def _versions(own_version: str) -> Iterator[str]:
    yield f"mmvoxel {own_version}, Python {platform.python_version()}"
    for package in PACKAGES:
        # The files come first, as another distribution may have replaced them.
        version = version_of(package) or pips_version(package)
        if version:
            names = (name for name, at in distributions_of(package).items() if at == version)
            yield f"{min(names, default=package)} {version}"


def code_for(built: Sequence[str], major: int, minor: int) -> str | None:
    """PTX runs on every later GPU, and machine code on later ones of its family, Jetsons aside."""
    own = 10 * major + minor

    def runs(name: str) -> bool:
        kind, number = name.partition("_")[0], int(name.partition("_")[2])
        is_of_family = number // 10 == major and JETSONS.isdisjoint({number, own})
        return number == own or (number < own and (kind == "compute" or is_of_family))

    by_preference = sorted(built, key=lambda x: (x.startswith("sm"), int(x.partition("_")[2])))
    return next((name for name in reversed(by_preference) if runs(name)), None)


def _gpus(built: Sequence[str]) -> Iterator[Line]:
    if not torch.cuda.is_available():
        cause = "sees no GPU" if torch.version.cuda else "is a CPU build"
        yield Line("GPU", f"none: this torch {cause}, so the CUDA code cannot be checked here")
        return
    for index in range(torch.cuda.device_count()):
        capability = torch.cuda.get_device_capability(index)
        card = "{} ({}.{})".format(torch.cuda.get_device_name(index), *capability)
        code = code_for(built, *capability)
        if code:
            yield Line(f"GPU {index}", f"{card} takes {code}")
            yield _self_test(f"cuda:{index}")  # which also shows whether the driver is new enough
        else:
            cause = "no kernel image" if built else "built without CUDA"
            yield Line(f"GPU {index}", f"{card}: {loader.explain_failure(cause, capability)}", True)


def _convolves_rightly(device: str, dtype: torch.dtype) -> bool:
    """On whole numbers, so that every sum is exact."""
    dense = torch.arange(2 * 60).view(1, 2, 3, 4, 5).remainder(7).float()
    conv = sparse.SubMConv3d(2, 3, 3, bias=False).requires_grad_(False)
    weight = conv.weight.copy_(torch.arange(3 * 27 * 2).view(conv.weight.shape) % 5 - 2)
    expected = torch.nn.functional.conv3d(dense, weight.movedim(-1, 1), padding=1)
    x = sparse.SparseConvTensor.from_dense(dense.movedim(1, -1).to(device, dtype))
    return torch.equal(conv.to(device, dtype)(x).dense().float().cpu(), expected)


def _self_test(device: str) -> Line:
    points = torch.randn(2000, 4, generator=torch.Generator().manual_seed(0))
    grid = ops.VoxelGrid((0.5, 0.5, 1), (-2, -3, -2, 2, 3, 2))
    coors = ops.reference.dynamic_voxelize(points, grid)

    def results(module: ModuleType, device: str) -> list[torch.Tensor]:
        return [
            *module.hard_voxelize(points.to(device), grid, 5, 1000),
            *module.hard_voxelize(points[:0].to(device), grid, 5, 1000),
            *module.dynamic_scatter(points.to(device), coors.to(device), "mean"),
        ]

    try:
        found = results(ops, device)
        convolves = all(_convolves_rightly(device, x) for x in (torch.float32, torch.float16))
    except RuntimeError as error:
        return Line("self-test", f"on {device}: {error}", True)
    expected = results(ops.reference, "cpu")
    if convolves and all(torch.equal(ours.cpu(), theirs) for ours, theirs in zip(found, expected)):
        return Line("self-test", f"passed on {device}")
    return Line("self-test", f"wrong results on {device}. To rebuild, {loader.REBUILD}", True)


def _native() -> Iterator[Line]:
    try:
        library = loader.library()
    except ImportError as error:
        yield Line("voxel_layer", str(error), True)
        return
    yield Line("voxel_layer", str(loader.PATH))
    yield Line(
        "CPU", f"{list(abi.SIMD)[library.mmv_cpu_simd()]}, {torch.get_num_threads()} threads"
    )
    yield _self_test("cpu")
    version, built = library.mmv_cuda_version(), library.mmv_cuda_architectures().decode().split()
    compiled = f"{version // 1000}.{version % 1000 // 10}, for {' '.join(built)}"
    yield Line("CUDA", compiled if version else loader.explain_failure("built without CUDA"))
    yield from _gpus(built)


def examine(own_version: str) -> list[Line]:
    return [
        Line("versions", ", ".join(_versions(own_version))),
        *_native(),
        *(Line("project", *each) for each in survey_project()),
    ]
