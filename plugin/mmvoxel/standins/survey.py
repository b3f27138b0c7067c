"""What will stop the project in the current folder, and what `mmvoxel run` mends for it.

The project's own Python is only read. The libraries that it imports are tried.
"""

from __future__ import annotations

from typing import Iterable, Iterator, NamedTuple, Sequence

import torch

from ..errors import UserError
from ..other_packages import is_installed
from .checkout import Checkout
from .compiled import MMCV, Extension
from .extension_swap import runs_on
from .extensions import shims_for
from .launch import Launch
from .needs.installing import refusals
from .needs.openmmlab import DEFAULTS, conflicts, found_release
from .needs.plan import Needs, Step
from .needs.trial import failing_imports
from .project import Project
from .projects import PROJECTS
from .repair import ON_THE_CPU
from .repairs import repairs_for
from .scan.missing import missing_names
from .targets import choose_targets

_SETUP = "run: mmvoxel setup"
_NAMES_SHOWN = 6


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


def _voxel_op(extension: Extension) -> Finding:
    fault, order = _fault(extension), extension.read_order()
    text = f"{extension.name} is {fault or 'built'}"
    if order:
        text += "; {} order, going by {}".format(*order)
    return Finding(f"{text}; `run` stands in for it" if fault else text)


def _other_ops(extensions: Iterable[Extension]) -> Iterator[Finding]:
    abouts = {
        each.short_name: ", ".join(filter(None, (shim.about for shim in shims_for(each))))
        for each in filter(_fault, extensions)
    }
    replaced = ", ".join(f"{each} ({about})" for each, about in abouts.items() if about)
    lacking = ", ".join(each for each, about in abouts.items() if not about)
    if replaced:
        yield Finding(f"`run` stands in for these, which cannot run: {replaced}")
    if lacking:
        yield Finding(
            f"`run` lets these import, but a model that calls one needs it built: {lacking}"
        )


def _repairs(targets: Sequence[str]) -> Iterator[Finding]:
    for repair in repairs_for(*targets):
        is_here = repair.package == "python" or is_installed(repair.package)
        if (repair.if_absent or is_here) and repair.is_needed():
            summary = (repair.function.__doc__ or repair.function.__name__).splitlines()[0]
            yield Finding(f"`run` repairs {repair.library}: {summary}")


def _missing_packages(needs: Needs, steps: Sequence[Step]) -> Iterator[Finding]:
    required = ", ".join(each.requirement for each in steps if each.is_required)
    others = ", ".join(each.requirement for each in steps if not each.is_required)
    remedy = next(refusals(steps), _SETUP)
    if required:
        yield Finding(f"it needs {required}; {remedy}", True)
    elif others:
        yield Finding(f"some of its configs or tools may need {others}; {remedy}")
    yield from (Finding(text, True) for text in needs.obstacles())


def _failing_imports(needs: Needs, launch: Launch, steps: Sequence[Step]) -> Iterator[Finding]:
    imports = {each.name: each for each in reversed(needs.to_try())}
    errors = failing_imports(launch, ((x, imports[x].is_module) for x in sorted(imports)))
    said = set()
    for name, error in errors.items():
        if error in said:  # one missing library fails many imports
            continue
        said.add(error)
        package = name.partition(".")[0]
        is_planned = any(x.module == package or f"named '{x.module}" in error for x in steps)
        what = f"{needs.place_of(imports[name])} imports {name}" if name else "its imports"
        remedy = f"; {next(refusals(steps), _SETUP)}" if is_planned else ""
        yield Finding(f"{what}, which will fail with {error}{remedy}", True)


def _missing_names(needs: Needs, projects: Sequence[Project]) -> Iterator[Finding]:
    """Only an import is sure to stop the project. Any other use depends on the model."""
    spares = {each.name: each for project in projects for each in project.spare_packages}
    packages = [each for project in projects for each in project.packages]
    packages += [each for each in spares.values() if not each.imports()]
    required = {(each.file, each.node.lineno): each for each in needs.required}
    missing, stoppers = missing_names(needs.checkout, packages, _fault), {}
    for each in missing:
        found = required.get((each.file, each.line))
        if found and not found.can_wait():
            stoppers[each.name] = found
    for name, found in stoppers.items():
        text = f"{needs.place_of(found)} imports {name}, which mmvoxel's stand-in lacks"
        yield Finding(f"{text}; install {found.package} itself", True)
    others = sorted({each.name for each in missing} - stoppers.keys())
    shown = others[:_NAMES_SHOWN]
    if len(others) > _NAMES_SHOWN:
        shown.append(f"and {len(others) - _NAMES_SHOWN} more")
    if shown:
        yield Finding(
            f"a model that uses one of these will stop, as the stand-ins lack them: "
            f"{', '.join(shown)}; to see where, run: mmvoxel scan"
        )


def _project(needs: Needs) -> Iterator[Finding]:
    yield Finding(f"found in {needs.checkout.root}")
    steps = needs.steps()
    missing = list(_missing_packages(needs, steps))
    if any(each.is_required for each in steps):
        yield from missing  # all else depends on what will be installed
        return
    on_cpu = not torch.cuda.is_available()
    targets = choose_targets(needs.imports, on_cpu=on_cpu)
    yield from (Finding(f"`run` chooses the target {x}, as {why}") for x, why in targets.items())
    projects = [each for name in targets for each in (PROJECTS[name], *PROJECTS[name].builds_on)]
    voxel_ops = {x.name: x for each in projects for x in each.find_voxel_ops()}
    yield from map(_voxel_op, voxel_ops.values())
    yield from _other_ops(each for each in needs.extensions if each.name not in voxel_ops)
    yield from _repairs([*targets, ON_THE_CPU] if on_cpu else [*targets])
    launch = Launch(list(targets), needs.checkout.folders, on_cpu=on_cpu)
    findings = [*missing, *_missing_names(needs, projects), *_failing_imports(needs, launch, steps)]
    yield from findings
    if not any(each.is_problem for each in findings):
        command = "mmvoxel run --cpu" if on_cpu else "mmvoxel run"
        yield Finding(f"to start it, put `{command}` in front of its own command")


def _environment() -> Iterator[Finding]:
    """Outside a project, only the libraries can be checked."""
    yield Finding("none in this folder; to check one, run this in its folder")
    yield from map(_voxel_op, filter(None, [Extension.find(MMCV)]))
    releases = {
        name: release for name in DEFAULTS for release in filter(None, [found_release(name)])
    }
    for text in conflicts(releases):
        yield Finding(f"{text}; in your project's folder, {_SETUP}", True)
    for package in {x.name: x for each in PROJECTS.values() for x in each.packages}.values():
        if is_installed(package.name) and not package.imports():
            yield Finding(
                f"{package.name} is installed, but does not import; `run` stands in for it"
            )


def survey_project() -> list[Finding]:
    checkout, findings = Checkout.find(), []
    with checkout.on_the_path():
        needs = Needs(checkout)
        try:
            for finding in _project(needs) if needs.is_for_mmvoxel else _environment():
                findings.append(finding)
        except UserError as error:
            findings.append(Finding(str(error), True))
    return findings
