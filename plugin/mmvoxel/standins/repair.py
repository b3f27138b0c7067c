"""The record of a repair: a change that keeps a project running on today's libraries."""

from __future__ import annotations

import contextlib
import functools
import inspect
import platform
import re
import sys
from dataclasses import dataclass, replace
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, Callable, ContextManager, Iterator, NoReturn

from ..errors import MissingPackageError
from ..other_packages import installed_version, is_installed, is_within
from .import_hooks import ImportHook, rebind

ON_THE_CPU = "--cpu"  # the target of the repairs that only this flag needs


def _package_of(library: str) -> str:
    return re.split("[<>]", library)[0]


def _is_within_bounds(library: str) -> bool:
    package = _package_of(library)
    if package == library:
        return True
    version = platform.python_version() if package == "python" else installed_version(package)
    # A release candidate already has its release's changes.
    return version is not None and is_within(version.partition("rc")[0], library)


@dataclass(frozen=True)
class Repair:
    """Decorates a function, whose docstring's first line tells `doctor` what it does.

    A plain function is given each module of `on` once that is imported, or at once if it is
    already. A generator takes no argument, and the import runs where it yields.
    """

    library: str  # with the versions that need the repair, such as "mmcv>=2.2,<2.4" or "python"
    on: tuple[str, ...] = ()  # by default, the library itself
    beside: str = ""  # the versions of a second library, if only the pair needs the repair
    if_absent: bool = False  # it is for a library that is not installed, and gets empty modules
    target: str = ""  # the only one that needs it, if it could change another's behaviour
    with_ops: bool = False  # `replace_ops` applies it too, so it must leave no trace
    function: Callable[..., Any] = lambda module: None

    def __call__(self, function: Callable[..., Any]) -> Repair:
        return replace(self, function=function)

    @property
    def package(self) -> str:
        return _package_of(self.library)

    @property
    def modules(self) -> tuple[str, ...]:
        return self.on or (self.package,)

    def is_needed(self) -> bool:
        if self.if_absent:
            return not is_installed(self.package)
        return _is_within_bounds(self.library) and _is_within_bounds(self.beside)

    @contextlib.contextmanager
    def _around_import(self, name: str) -> Iterator[None]:
        if not inspect.isgeneratorfunction(self.function):
            yield
            self._apply(name)
        elif self.is_needed():
            yield from self.function()
        else:
            yield

    def _apply(self, name: str) -> None:
        if self.is_needed():
            self.function(supplied_module(name))

    def start(self) -> ContextManager[None]:
        """Repairs what is imported already. Inside the returned block, later imports are too."""
        if not inspect.isgeneratorfunction(self.function):
            for name in self.modules:
                if self.if_absent or sys.modules.get(name):
                    self._apply(name)
        return ImportHook(self.modules, self._around_import)


def supplied_module(name: str) -> ModuleType:
    """The imported module, or else an empty one, which importing that name then gives."""
    return sys.modules.setdefault(name, module_from_spec(ModuleSpec(name, None)))


def restore(owner: ModuleType, **names: object) -> None:
    """Puts back those of these names that the module has dropped."""
    for name, value in names.items():
        vars(owner).setdefault(name, value)


def refusing(message: str) -> Callable[..., NoReturn]:
    """Takes the place of what a project imports, but seldom calls."""

    def refuse(*args: object, **options: object) -> NoReturn:
        raise MissingPackageError(message)

    return refuse


def wrap(owner: type | ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
    """Has a method or a function call `wrapper(the original, ...)`, wherever it was imported."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **options: Any) -> Any:
        return wrapper(original, *args, **options)

    setattr(owner, name, wrapped)
    if isinstance(owner, ModuleType):
        rebind({name: original}, {name: wrapped}, owner)
