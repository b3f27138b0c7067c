"""What is broken in the projects at hand, what mmvoxel would replace, and the command for it."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from pathlib import Path
from typing import Iterator, NamedTuple

import torch

from ..other_packages import is_installed, package_folder, patched, version_of
from .compiled import Extension, extensions_under
from .extension_swap import runs_on
from .extensions import shims_for
from .project import Project
from .projects import PROJECTS
from .repairs import repaired_imports, repairs_for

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


def _library_ops(project: Project, extension: Extension) -> Finding:
    fault = _fault(extension)
    if not fault:
        return Finding(f"{extension.name} is built; {_order(extension)[1]}")
    users = list(filter(is_installed, project.users))
    effect = f", so {users[0]}'s models cannot run" if users else ""
    instead = f"In its place, mmvoxel has {_about(extension)}."
    return Finding(f"{extension.name} is {fault}{effect}. {instead}", bool(users))


def _broken_ops(name: str, extensions: list[Extension]) -> Iterator[Finding]:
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
    having = {name: x for name, x in PROJECTS.items() if extension.name in x.voxel_ops}
    signed = [name for name, x in having.items() if x.sign and package_folder(x.sign)]
    in_order = [name for name, x in having.items() if x.order == order and not x.sign]
    return signed or in_order[:1] or list(having)


def _survey(project: Project, voxel_ops: list[Extension]) -> Iterator[Finding]:
    if project.users:
        yield from (_library_ops(project, each) for each in voxel_ops)
        return
    for each in voxel_ops:
        yield Finding(f"{each.name} is {_fault(each) or 'built'}; {_order(each)[1]}")
    for package in (each.name for each in project.packages if not is_installed(each.name)):
        yield Finding(f"{project.title} needs {package}, which mmvoxel stands in for", True)
    own = [x for package in project.own_packages for x in extensions_under(f"{package}.ops")]
    others = project.find_other_extensions(voxel_ops)
    yield from _broken_ops(project.title, [*voxel_ops, *others, *own])


def _libraries(targets: list[str]) -> Iterator[Finding]:
    """Adds the targets of those that are installed and broken."""
    absent = []
    for name, project in PROJECTS.items():
        for package in project.packages if name not in targets else ():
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


def _users(target: str) -> Iterator[Finding]:
    """A library's users assert the versions of what they build on, so the lowest comes first."""
    for name in filter(is_installed, reversed(PROJECTS[target].users)):
        refusal = _refusal_of(name)
        with repaired_imports(target):
            lasting = refusal and _refusal_of(name)
        if lasting:
            yield Finding(f"{name} cannot be imported: {lasting}", True)
            return
        if refusal:
            mend = f"but runs on it once the target {target!r} is replaced"
            yield Finding(f"{name} refuses {target} {version_of(target)}, {mend}", True)


def _repairs(targets: list[str]) -> Iterator[Finding]:
    for repair in repairs_for(*targets):
        packages = (name.partition(".")[0] for name in repair.modules)
        if (repair.if_absent or any(map(is_installed, packages))) and repair.is_needed():
            summary = (repair.function.__doc__ or repair.function.__name__).splitlines()[0]
            yield Finding(f"`run` repairs {repair.library}: {summary}")


@contextlib.contextmanager
def _looking_in_the_checkout() -> Iterator[str]:
    """Yields what a command needs in front."""
    folders, prefix = [os.getcwd()], ""
    for project in PROJECTS.values():
        if project.nested_folder:
            package = project.voxel_ops[0].partition(".")[0]
            if not is_installed(package) and Path(project.nested_folder, package).is_dir():
                folders.append(os.path.abspath(project.nested_folder))
                prefix = f"PYTHONPATH=.:{project.nested_folder} "
        if os.path.isfile(project.marks_tools_folder):
            folders.append(os.path.abspath(".."))
    with patched(sys, "path", [*sys.path, *folders]):
        yield prefix


def _advice(prefix: str, targets: list[str]) -> Finding:
    if not targets:
        return Finding("none with compiled ops of its own")
    flags = " ".join(f"--replace {target}" for target in targets)
    text = f"to use our ops: {prefix}mmvoxel run {flags} {SCRIPT}"
    only = PROJECTS.get(targets[0]) if len(targets) == 1 else None
    if only and only.other_command:
        text += f"; or use `{only.other_command}`, which needs no flag"
    if not torch.cuda.is_available():
        text += ". With no GPU, add --cpu after `run`"
    return Finding(text)


def survey_projects() -> list[Finding]:
    findings: list[Finding] = []
    targets: list[str] = []
    with _looking_in_the_checkout() as prefix:
        for extension in dict.fromkeys(
            x for each in PROJECTS.values() for x in each.find_voxel_ops()
        ):
            names = _targets_for(extension)
            targets.append("|".join(names))
            findings += _survey(PROJECTS[names[0]], [extension])
        for name, project in PROJECTS.items():
            has_ops = any(package_folder(f"{each}.ops") for each in project.own_packages)
            if has_ops and not project.voxel_ops:
                targets.append(name)
                findings += _survey(project, [])
        findings += _libraries(targets)
        for name in PROJECTS:
            findings += _users(name)
        if targets:
            findings += _repairs(targets)
    return [*findings, _advice(prefix, targets)]
