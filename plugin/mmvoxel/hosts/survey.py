"""What is broken among the hosts at hand, what mmvoxel would replace, and the command for it."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from pathlib import Path
from typing import Iterator, NamedTuple

import torch

from . import is_installed, patched
from .swap.extension_swap import runs_on
from .swap.extensions import BEVFUSION_PROJECT, FORK, MMCV, Extension, package_folder
from .swap.targets import offer_for, other_extensions

SCRIPT = "tools/train.py CONFIG"


class Finding(NamedTuple):
    text: str
    is_problem: bool = False


def _fault(extension: Extension) -> str | None:
    compiled = extension.load()
    if not compiled:
        return "built, but does not load" if extension.is_built else "not built"
    offer = offer_for(extension, "zyx")
    if torch.cuda.is_available() and not runs_on(offer, vars(compiled), torch.device("cuda", 0)):
        return "built, but not for this GPU"
    return None


def _order(extension: Extension) -> tuple[str | None, str]:
    order, evidence = extension.read_order() or (None, None)
    return order, f"{order} order, going by {evidence}" if order else "its order cannot be read"


def _mmcv(extension: Extension) -> Finding:
    fault = _fault(extension)
    if not fault:
        return Finding(f"{MMCV} is built; {_order(extension)[1]}")
    users = [name for name in ("mmdet3d", "mmdet") if is_installed(name)]
    effect = f", so {users[0]}'s models cannot run" if users else ""
    about = offer_for(extension, "zyx").about
    return Finding(f"{MMCV} is {fault}{effect}. In its place, mmvoxel has {about}.", bool(users))


def _project(name: str, extensions: list[Extension]) -> Iterator[Finding]:
    broken = [each for each in extensions if each.name != MMCV and _fault(each)]
    offers = {each.short_name: offer_for(each, "zyx").about for each in broken}
    replaced = ", ".join(f"{each} ({about})" for each, about in offers.items() if about)
    lacking = ", ".join(each for each, about in offers.items() if not about)
    if replaced:
        yield Finding(f"{name} cannot run these, which mmvoxel replaces: {replaced}", True)
    if lacking:
        yield Finding(
            f"{name} cannot run these either. mmvoxel lets them be imported, and only a model that "
            f"calls one needs it built: {lacking}",
            not replaced,
        )


def _fork_target(extension: Extension) -> str:
    """MapTR's and BEVFusion's targets differ only in one module that MapTR imports."""
    order = _order(extension)[0]
    if extension.name == BEVFUSION_PROJECT or package_folder("mmdet3d.ops.feature_decorator"):
        return "bevfusion"
    return {"zyx": "mmdet3d0", "xyz": "maptr", None: "mmdet3d0|maptr|bevfusion"}[order]


def _fork(extension: Extension, target: str) -> Iterator[Finding]:
    yield Finding(f"{extension.name} is {_fault(extension) or 'built'}; {_order(extension)[1]}")
    name = "MapTR" if target == "maptr" else extension.name.rpartition(".ops.")[0]
    yield from _project(name, [extension, *other_extensions(target, [extension])])


def _openpcdet() -> Iterator[Finding]:
    if not is_installed("spconv"):
        yield Finding("OpenPCDet needs spconv, which mmvoxel stands in for", True)
    yield from _project("OpenPCDet", other_extensions("spconv", []))


def _versions() -> Iterator[Finding]:
    """mmdet and mmdet3d assert the versions of what they build on."""
    for name in filter(is_installed, ("mmdet", "mmdet3d")):
        try:
            importlib.import_module(name)
        except (AssertionError, ImportError) as error:
            yield Finding(f"{name} cannot be imported: {' '.join(str(error).split())}", True)
            return


@contextlib.contextmanager
def _looking_in_the_checkout() -> Iterator[str]:
    """Yields what a command needs in front. MapTR keeps its mmdet3d in a folder of its own."""
    nested = not is_installed("mmdet3d") and Path("mmdetection3d/mmdet3d").is_dir()
    folders = [os.getcwd(), *[os.path.abspath("mmdetection3d")] * nested]
    with patched(sys, "path", [*sys.path, *folders]):
        yield "PYTHONPATH=.:mmdetection3d " * nested


def survey_hosts() -> list[Finding]:
    findings: list[Finding] = []
    targets: list[str] = []
    with _looking_in_the_checkout() as search_path:
        for extension in filter(None, map(Extension.find, (MMCV, FORK, BEVFUSION_PROJECT))):
            is_mmcv = extension.name == MMCV
            targets.append("mmcv" if is_mmcv else _fork_target(extension))
            findings += [_mmcv(extension)] if is_mmcv else _fork(extension, targets[-1])
        if package_folder("pcdet.ops"):
            targets.append("spconv")
            findings += _openpcdet()
        findings += _versions()
    if not targets:
        return [*findings, Finding("none with compiled ops of its own")]
    flags = " ".join(f"--replace {target}" for target in targets)
    also = "; or use `mmvoxel train CONFIG`, which needs no flag" * (targets == ["mmcv"])
    return [*findings, Finding(f"to use our ops: {search_path}mmvoxel run {flags} {SCRIPT}{also}")]
