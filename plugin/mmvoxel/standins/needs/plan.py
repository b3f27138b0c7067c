"""Reads what a project imports, and plans what to install for it."""

from __future__ import annotations

import functools
import importlib.util
import re
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple

from ...other_packages import is_installed, is_within, pips_version
from ..checkout import Checkout, text_of
from ..compiled import Extension
from ..config_source import plugins_in, settings_in
from ..extension_finder import extensions_imported_by
from ..import_graph import Import, follow_imports
from ..projects import PROJECTS
from ..repairs import REPAIRS
from .libraries import LIBRARIES, Library
from .openmmlab import DEFAULTS, Choice
from .pins import Pins

_STOOD_IN_FOR = {
    x.name for each in PROJECTS.values() for x in (*each.packages, *each.spare_packages)
}
_OUR_FIELD = {
    *DEFAULTS,
    *_STOOD_IN_FOR,
    *(x for each in PROJECTS.values() for x in each.own_packages),
}


class Step(NamedTuple):
    module: str
    library: Library
    versions: str  # such as "==1.4.0"
    reason: str
    is_required: bool  # whether the project cannot start without this step

    @property
    def requirement(self) -> str:
        return self.library.distribution + self.versions


class Needs:
    """Make it, and use it, with the checkout on Python's path."""

    def __init__(self, checkout: Checkout) -> None:
        self.checkout, self._pins = checkout, Pins(checkout.root)
        root = checkout.root
        code = [each for each in checkout.python_files if each.name != "setup.py"]
        configs = (x for x in code if re.search("(?m)^(plugin_dir|custom_imports)", text_of(x)))
        plugins = sorted(set(plugins_in(settings_in(configs))))
        scripts = checkout.scripts(r"(train|test|val|eval|main)\.py")
        if not scripts:  # each experiment may be a script in one of its packages
            scripts = [x for x in code if not {"tools", "scripts"} & {*x.relative_to(root).parts}]
        # A whole framework has many plugins, of which a user needs one or none.
        is_framework = (root / "mmdet3d").is_dir()
        modules = [*checkout.packages(), *([] if is_framework else plugins)]
        self.imports = follow_imports(checkout, scripts, modules)
        self.required = [each for each in self.imports if each.is_required]
        self._others = follow_imports(checkout, checkout.scripts(".*(create|convert)"), plugins)
        self._own_names = {x for each in code for x in each.relative_to(root).with_suffix("").parts}
        self._own_names.update(each.stem for each in root.iterdir())

    @property
    def is_for_mmvoxel(self) -> bool:
        return any(each.package in _OUR_FIELD for each in self.required)

    def place_of(self, found: Import) -> Path:
        is_inside = self.checkout.root in found.file.parents
        return found.file.relative_to(self.checkout.root) if is_inside else found.file

    @functools.cached_property
    def extensions(self) -> list[Extension]:
        """Those of its own that it imports, and that `run` supplies."""
        files, found = sorted({each.file for each in self.imports}), []
        for folder in map(Path, reversed(self.checkout.folders)):  # a nested one first
            found += extensions_imported_by([x for x in files if folder in x.parents], folder)
            files = [each for each in files if folder not in each.parents]
        return found

    def of_others(self, imports: Iterable[Import]) -> list[Import]:
        """Without those of its own code, and those that `run` supplies or does without."""
        supplied = {*_STOOD_IN_FOR, *(each.package for each in REPAIRS if each.if_absent)}
        for project in PROJECTS.values():
            if any(map(self.checkout.holds, project.own_packages)):
                supplied.update(project.optional_packages)
        return [
            each
            for each in imports
            if not (each.package in supplied or self.checkout.holds(each.package))
            and (each.package in LIBRARIES or each.package not in self._own_names)
        ]

    def unknown(self) -> list[Import]:
        """For each missing package that is not among the known libraries, an import of it."""
        missing = {
            each.package: each
            for each in reversed(self.of_others(self.required))
            if each.package not in LIBRARIES
            and not importlib.util.find_spec(each.package)
            and not each.can_wait()
        }
        for extension in self.extensions if missing else ():
            missing.pop(extension.name, None)
        return sorted(missing.values(), key=lambda each: each.package)

    def to_try(self) -> list[Import]:
        """What its own files must be able to import from the libraries that are here."""
        return [
            each
            for each in self.of_others(self.required)
            if self.checkout.root in each.file.parents
            and importlib.util.find_spec(each.package)
            and not (each.name.endswith("*") or each.can_wait())
        ]

    def _openmmlab(self) -> Iterator[Step]:
        modules = {name for each in self.required for name in (each.name, each.package)}
        choice = Choice(modules, self._pins)
        would_do = choice.best(takes_older=True)
        for name, release in choice.best().items():
            library = LIBRARIES[name]
            if name == "mmcv" and is_within(release.version, ">=2.0.0rc0"):
                library = Library("mmcv-lite", f"{library.needs} mmengine")
            is_required = name in would_do and bool(would_do[name].reason)
            yield Step(name, library, f"=={release.version}", release.reason, is_required)

    def _imported(self) -> Iterator[Step]:
        """The other known libraries, also those that only some configs or a converter need."""
        imports, required = self.of_others([*self.imports, *self._others]), set(self.required)
        for name in sorted({x.package for x in imports} & LIBRARIES.keys() - DEFAULTS.keys()):
            places = [each for each in imports if each.package == name]
            first = next((x for x in places if x in required and not x.can_wait()), None)
            reason = f"{self.place_of(first or places[0])} imports it"
            yield Step(name, LIBRARIES[name], "", reason, first is not None)

    def _pinned_if_missing(self, step: Step) -> Step:
        """One that is here already gets no reason."""
        distribution = step.library.distribution
        is_here = is_installed(step.module) or bool(pips_version(distribution))
        pins = self._pins.of(distribution) if step.library.follows_pin else []
        if pins and pins[0].version != pips_version(distribution):
            step = step._replace(versions=f"=={pins[0].version}", reason=f"{pins[0].file} names it")
        elif is_here:
            step = step._replace(reason="")
        return step._replace(is_required=step.is_required and not is_here)

    def steps(self) -> list[Step]:
        """What to install. Those that the project cannot start without come first."""
        waiting = [*self._openmmlab(), *self._imported()]
        found: dict[str, Step] = {}
        while waiting:
            step = max(waiting, key=lambda step: step.is_required)
            waiting.remove(step)
            if step.library.distribution in found:
                continue
            step = step if step.module in DEFAULTS else self._pinned_if_missing(step)
            found[step.library.distribution] = step
            reason = f"{step.library.distribution} needs it"
            for name, bounds in re.findall(r"(\w+)(\S*)", step.library.needs):
                waiting.append(Step(name, LIBRARIES[name], bounds, reason, step.is_required))
        for each in filter(self._is_listed, self.unknown()):
            reason = "its requirements name it"
            found[each.package] = Step(each.package, Library(each.package), "", reason, True)
        return sorted((x for x in found.values() if x.reason), key=lambda x: not x.is_required)

    def _is_listed(self, found: Import) -> bool:
        """torch's own add-ons are left out, since each build suits one torch."""
        return self._pins.lists(found.package) and not found.package.startswith("torch")

    def obstacles(self) -> Iterator[str]:
        """What will stop the project, and what `setup` cannot mend."""
        for each in self.unknown():
            if not self._is_listed(each):
                yield (
                    f"{self.place_of(each)} imports {each.package}, which is not installed, and "
                    "which mmvoxel does not know; install it as the project's instructions say"
                )
