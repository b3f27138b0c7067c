"""Chooses the targets for a project, by what it holds and what it imports."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from ..errors import InputError, MissingPackageError
from ..other_packages import is_installed, package_folder
from . import without_version
from .checkout import Checkout, text_of
from .compiled import Extension
from .config_source import plugins_in, settings_in
from .import_graph import Import, follow_imports
from .project import Project, Settings
from .projects import PROJECTS
from .versions import UnknownVersionError, with_version

_LONGEST_SHELL_SCRIPT = 1 << 20  # in bytes; what is longer is a compiled program


def _files_named(words: Iterable[str], folders: Sequence[Path]) -> list[Path]:
    """The Python files that a command names, itself or in its shell scripts."""
    found: list[Path] = []
    waiting = [(word.rpartition("=")[2], folders) for word in words]
    for word, near in waiting:
        # In "$(dirname $0)/train.py", the name seems to start at the root.
        paths = (each / name for name in (word, word.lstrip("/")) for each in near)
        file = next((each.resolve() for each in paths if os.path.isfile(each)), None)
        if file is None or file in found:
            continue
        found.append(file)
        is_script = word.endswith((".sh", ".bash")) or not file.suffix
        if is_script and file.stat().st_size < _LONGEST_SHELL_SCRIPT:
            text = re.sub(r"(?m)^\s*#.*", "", text_of(file))
            names = re.findall(r"[\w./+-]+\.(?:py|sh)\b", text)
            waiting += [(name, [*folders, file.parent]) for name in names]
    return [each for each in found if each.suffix == ".py"]


def read_command(
    checkout: Checkout, words: Sequence[str], is_module: bool
) -> tuple[list[Import], list[Settings]]:
    """What a command may import, and the settings of its config."""
    files = _files_named(words, [Path.cwd()])
    settings = settings_in(files)
    modules = [
        after for before, after in zip(["-m" if is_module else "", *words], words) if before == "-m"
    ]
    modules += [f"{each}.__main__" for each in modules]
    modules += [*plugins_in(settings), *checkout.packages()]
    return follow_imports(checkout, files, modules), settings


def _fork_target(extension: Extension, imported: set[str]) -> str:
    order = (extension.read_order() or (None,))[0]
    having = {name: x for name, x in PROJECTS.items() if extension.name in x.voxel_ops}
    fitting = [name for name, project in having.items() if project.order == order]
    if not fitting:
        choices = ", ".join(f"{name} ({project.order})" for name, project in having.items())
        raise InputError(
            f"{extension.folder} has neither the source of its voxel op nor a build, so its axis "
            f"order is unknown. Name the target with --replace: {choices}"
        )

    def likeness(name: str) -> int:
        extensions = having[name].top_level_extensions
        return sum(1 if each in imported else -1 for each in extensions)

    return max(fitting, key=likeness)


def _openmmlab_target(imports: Sequence[Import]) -> Iterator[tuple[str, str]]:
    imported = {each.package for each in imports}
    required = {each.package for each in imports if each.is_required}
    users = [name for name in ("mmdet3d", "mmdet", "mmcv") if name in imported]
    users.sort(key=lambda name: name not in required)
    absent = [name for name in users if name in required and not is_installed(name)]
    if absent:
        raise MissingPackageError(
            f"this project imports {', '.join(absent)}, which Python cannot find; in its folder, "
            "run: mmvoxel setup"
        )
    fork = Extension.find(PROJECTS["mmdet3d0"].voxel_ops[0]) if "mmdet3d" in users else None
    if fork:
        yield _fork_target(fork, imported), "its mmdet3d has a voxel op of its own"
    elif users and is_installed("mmcv"):
        yield "mmcv", f"it imports {users[0]}"


def _works(project: Project) -> bool:
    return bool(project.packages) and all(each.imports() for each in project.packages)


def choose_targets(
    imports: Sequence[Import], settings: Sequence[Settings] = (), on_cpu: bool = False
) -> dict[str, str]:
    """Each target with the reason for it. A library that works is left alone, if it can be."""
    chosen = dict(_openmmlab_target(imports))
    imported = {each.package for each in imports}
    modules = {each.name for each in imports}
    needed = required = {each.package for each in imports if each.is_required}
    if any(PROJECTS[name].builds_on for name in chosen):
        # mmdet3d 0.x tries none of these libraries, so a fork that does was written for them.
        required = imported
    spare = {}
    for target, project in PROJECTS.items():
        name = without_version(target)
        vendored = next((x for x in project.vendored_extensions if x in modules), None)
        held = [x for x in project.own_packages if x in imported and package_folder(f"{x}.ops")]
        library = next((x.name for x in project.packages if x.name in imported), None)
        if held and not project.voxel_ops:
            chosen[name] = f"it holds {held[0]}"
        elif library in required and ((on_cpu and project.needs_gpu) or not _works(project)):
            chosen[name] = f"it imports {library}"
        elif chosen and any(map(project.is_asked_for, settings)) and not _works(project):
            chosen.setdefault(name, "its config asks for it")
        elif library or vendored:
            spare[name] = f"it imports {library or vendored}"
    found, targets = chosen or spare, {}
    for name, reason in found.items():
        try:
            targets[with_version(name, imports, settings)] = reason
        except UnknownVersionError:
            if name in needed or len(found) == 1:  # or else the project can start without it
                raise
    return targets
