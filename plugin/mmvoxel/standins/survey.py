"""What is broken among the hosts at hand, what mmvoxel would replace, and the command for it."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from pathlib import Path
from typing import Iterator, NamedTuple

import torch

from ..other_packages import is_installed, patched
from .compiled import MMCV, Extension, extensions_under, package_folder, version_of
from .extension_swap import runs_on
from .repairs import newer_mmcv
from .shims import shims_for
from .targets import TARGETS, Target

SCRIPT = "tools/train.py CONFIG"


class Finding(NamedTuple):
    text: str
    is_problem: bool = False


def _fault(extension: Extension) -> str | None:
    compiled = extension.load()
    if not compiled:
        return "built, but does not load" if extension.is_built else "not built"
    shims = shims_for(extension)
    if torch.cuda.is_available() and not runs_on(shims, vars(compiled), torch.device("cuda", 0)):
        return "built, but not for this GPU"
    return None


def _about(extension: Extension) -> str:
    return ", ".join(filter(None, (shim.about for shim in shims_for(extension))))


def _order(extension: Extension) -> tuple[str | None, str]:
    order, evidence = extension.read_order() or (None, None)
    return order, f"{order} order, going by {evidence}" if order else "its order cannot be read"


def _mmcv(extension: Extension) -> Finding:
    fault = _fault(extension)
    if not fault:
        return Finding(f"{MMCV} is built; {_order(extension)[1]}")
    users = [name for name in ("mmdet3d", "mmdet") if is_installed(name)]
    effect = f", so {users[0]}'s models cannot run" if users else ""
    about = _about(extension)
    return Finding(f"{MMCV} is {fault}{effect}. In its place, mmvoxel has {about}.", bool(users))


def _project(name: str, extensions: list[Extension]) -> Iterator[Finding]:
    broken = [each for each in extensions if _fault(each)]
    abouts = {each.short_name: _about(each) for each in broken}
    replaced = ", ".join(f"{each} ({about})" for each, about in abouts.items() if about)
    lacking = ", ".join(each for each, about in abouts.items() if not about)
    if replaced:
        yield Finding(f"{name} cannot run these, which mmvoxel replaces: {replaced}", True)
    if lacking:
        yield Finding(
            f"{name} cannot run these either. mmvoxel lets them be imported, and only a model that "
            f"calls one needs it built: {lacking}",
            not replaced,
        )


def _targets_for(extension: Extension) -> list[str]:
    """Several, if nothing tells which. Those of one order differ only in what else they import."""
    order = _order(extension)[0]
    names = [name for name, target in TARGETS.items() if extension.name in target.voxel_ops]
    signed = [name for name in names if TARGETS[name].sign and package_folder(TARGETS[name].sign)]
    return signed or [name for name in names if TARGETS[name].order == order][:1] or names


def _survey(target: Target, voxel_ops: list[Extension]) -> Iterator[Finding]:
    for each in voxel_ops:
        yield Finding(f"{each.name} is {_fault(each) or 'built'}; {_order(each)[1]}")
    for package in (each.name for each in target.packages if not is_installed(each.name)):
        yield Finding(f"{target.project} needs {package}, which mmvoxel stands in for", True)
    own = [x for package in target.own_packages for x in extensions_under(f"{package}.ops")]
    others = target.find_other_extensions(voxel_ops)
    yield from _project(target.project, [*voxel_ops, *others, *own])


def _libraries(targets: list[str]) -> Iterator[Finding]:
    """Adds the targets of those that are installed and broken."""
    absent = []
    for name, target in TARGETS.items():
        for package in target.packages if name not in targets else ():
            if not is_installed(package.name):
                absent.append(f"{package.name} (--replace {name})")
            elif not package.imports():
                targets.append(name)
                yield Finding(f"{package.name} is installed, but does not import", True)
    if absent:
        yield Finding(f"not installed, but mmvoxel can stand in: {', '.join(absent)}")


def _refusal_of(package: str) -> str | None:
    try:
        importlib.import_module(package)
    except (AssertionError, ImportError) as error:
        return " ".join(str(error).split())
    return None


def _versions() -> Iterator[Finding]:
    """mmdet and mmdet3d assert the versions of what they build on."""
    for name in filter(is_installed, ("mmdet", "mmdet3d")):
        refusal = _refusal_of(name)
        with newer_mmcv():
            lasting = refusal and _refusal_of(name)
        if lasting:
            yield Finding(f"{name} cannot be imported: {lasting}", True)
            return
        if refusal:
            mend = "but runs on it once the target 'mmcv' is replaced"
            yield Finding(f"{name} refuses mmcv {version_of('mmcv')}, {mend}", True)


@contextlib.contextmanager
def _looking_in_the_checkout() -> Iterator[str]:
    """Yields what a command needs in front. MapTR keeps its mmdet3d in a folder of its own."""
    nested = not is_installed("mmdet3d") and Path("mmdetection3d/mmdet3d").is_dir()
    folders = [os.getcwd(), *[os.path.abspath("mmdetection3d")] * nested]
    folders += [os.path.abspath("..")] * Path("_init_path.py").is_file()  # OpenPCDet's tools/
    with patched(sys, "path", [*sys.path, *folders]):
        yield "PYTHONPATH=.:mmdetection3d " * nested


def survey_hosts() -> list[Finding]:
    findings: list[Finding] = []
    targets: list[str] = []
    with _looking_in_the_checkout() as search_path:
        for extension in dict.fromkeys(
            x for each in TARGETS.values() for x in each.find_voxel_ops()
        ):
            names = _targets_for(extension)
            targets.append("|".join(names))
            is_mmcv = extension.name == MMCV
            findings += [_mmcv(extension)] if is_mmcv else _survey(TARGETS[names[0]], [extension])
        for name, target in TARGETS.items():
            has_ops = any(package_folder(f"{each}.ops") for each in target.own_packages)
            if has_ops and not target.voxel_ops:
                targets.append(name)
                findings += _survey(target, [])
        findings += [*_libraries(targets), *_versions()]
    if not targets:
        return [*findings, Finding("none with compiled ops of its own")]
    flags = " ".join(f"--replace {target}" for target in targets)
    also = "; or use `mmvoxel train CONFIG`, which needs no flag" * (targets == ["mmcv"])
    command = f"{search_path}mmvoxel run {flags}"
    no_gpu = ". With no GPU, add --cpu after `run`" * (not torch.cuda.is_available())
    return [*findings, Finding(f"to use our ops: {command} {SCRIPT}{also}{no_gpu}")]
