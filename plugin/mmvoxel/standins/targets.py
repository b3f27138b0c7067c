"""The targets of `replace_ops`. All that differs between them is in their records."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from . import repairs as repair
from .compiled import MMCV, Extension, extensions_under, package_folder
from .package_swap import Package
from .packages.minkowski import MINKOWSKI
from .packages.spconv import CUMM, SPCONV
from .packages.torch_scatter import TORCH_SCATTER
from .packages.torchsparse import TORCHSPARSE


class Target(NamedTuple):
    project: str  # as `doctor` calls it
    order: str
    repairs: tuple[Callable[[], None], ...]  # which the commands apply
    voxel_ops: tuple[str, ...] = ()  # the extensions that may hold them; one must be there
    own_packages: tuple[str, ...] = ()  # the Python files of each one's `ops` import extensions
    generates_version: bool = False  # whether building one writes its version.py
    top_level_extensions: tuple[str, ...] = ()
    needs_mmcv: bool = False  # whether the project imports mmcv's extension too
    packages: tuple[Package, ...] = ()
    spare_packages: tuple[Package, ...] = (TORCH_SCATTER,)  # only if they do not import
    sign: str = ""  # a package that tells it from other targets with the same voxel op
    config_signs: tuple[tuple[str, str], ...] = ()  # settings that ask for it, and how they start
    if_absent: str = "For mmdet3d 1.0.0rc1 or later, the target is 'mmcv'."

    def find_voxel_ops(self) -> list[Extension]:
        return list(filter(None, map(Extension.find, self.voxel_ops)))

    def find_other_extensions(self, voxel_ops: list[Extension]) -> list[Extension]:
        """Of a fork, those beside these voxel ops."""
        beside = (x.name.rpartition(".voxel.")[0] for x in voxel_ops if ".voxel." in x.name)
        found = [x for each in beside for x in extensions_under(each)]
        return found + [Extension(name, None) for name in self.top_level_extensions]

    def find_own_parts(self, package: str) -> list[Any]:
        """What building one of `own_packages` would make: its extensions, and its version.py."""
        folder, version = package_folder(package), f"{package}.version"
        parts: list[Any] = extensions_under(f"{package}.ops")
        if self.generates_version and folder and not (folder / "version.py").exists():
            parts.append(Package(version, {version: {"__version__": "0.0.0+unbuilt"}}))
        return parts


def _library(package: Package, *config_signs: tuple[str, str]) -> Target:
    return Target(package.name, "zyx", (), packages=(package,), config_signs=config_signs)


_ANY = repair.numpy_aliases, repair.kitti_overlaps
_OPENMMLAB = *_ANY, repair.own_checkpoints, repair.h3dnet_sum, repair.negative_background
_FORK_OPS = ("mmdet3d.ops.voxel.voxel_layer",)
_FORK = Target("mmdet3d", "zyx", (*_OPENMMLAB, repair.numba_errors), _FORK_OPS, needs_mmcv=True)
TARGETS = {
    "mmcv": Target(
        "mmcv",
        "zyx",
        _OPENMMLAB,
        (MMCV,),
        own_packages=("mmdet3d", "projects.DSVT.dsvt"),  # BEVDet adds to the first
        if_absent="For mmcv, run: pip install mmcv-lite",
    ),
    "mmdet3d0": _FORK,
    "maptr": _FORK._replace(
        project="MapTR", order="xyz", top_level_extensions=("GeometricKernelAttention",)
    ),
    "bevfusion": _FORK._replace(
        project="BEVFusion",
        order="xyz",
        repairs=(*_FORK.repairs, repair.flash_attention),
        voxel_ops=(*_FORK_OPS, "projects.BEVFusion.bevfusion.ops.voxel.voxel_layer"),
        sign="mmdet3d.ops.feature_decorator",
        config_signs=(("imports", "projects.BEVFusion"),),
    ),
    "spconv": Target(
        "OpenPCDet",
        "zyx",
        (*_ANY, repair.numpy_in_checkpoints, repair.other_datasets),
        own_packages=("pcdet",),
        generates_version=True,
        packages=(SPCONV,),
        spare_packages=(TORCH_SCATTER, CUMM),
        config_signs=(("sparseconv_backend", "spconv"),),
    ),
    "torchsparse": _library(TORCHSPARSE, ("sparseconv_backend", "torchsparse")),
    "minkowski": _library(
        MINKOWSKI, ("sparseconv_backend", "minkowski"), ("type", "MinkResNet"), ("type", "TR3D")
    ),
    "torch_scatter": _library(TORCH_SCATTER),
}
