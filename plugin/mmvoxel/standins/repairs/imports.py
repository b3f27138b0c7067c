"""Lets a file import what is not installed, as long as nothing uses it."""

from __future__ import annotations

import ast
import sys
from importlib import metadata
from types import FrameType, ModuleType
from typing import Any, Callable, NoReturn, Sequence

from ...errors import MissingPackageError
from ..call_sites import nodes_at
from ..import_statements import callers, running_in
from ..repair import Repair, restore

# Debuggers, viewers, and what has no wheel. Projects import them for code that few configs run.
SELDOM_USED = ("IPython", "ipdb", "pudb", "tkinter", "turtle", "mayavi", "open3d", "detectron2")
# Editors added many such imports by mistake, and Python has since dropped the modules.
DROPPED_FROM_PYTHON = (
    *("aifc", "asynchat", "asyncore", "audioop", "binhex", "cgi", "cgitb", "chunk", "crypt"),
    *("distutils", "formatter", "imghdr", "imp", "lib2to3", "mailcap", "nis", "nntplib"),
    *("ossaudiodev", "parser", "pipes", "smtpd", "sndhdr", "spwd", "sunau", "symbol", "telnetlib"),
    *("uu", "xdrlib"),
)


class _Absent:
    """A module that did not import, or a name from it. It can be passed on, but not used."""

    def __init__(self, name: str, cause: str) -> None:
        self.__name, self.__cause = name, cause

    def __getattr__(self, name: str) -> _Absent:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Absent(f"{self.__name}.{name}", self.__cause)

    def __call__(self, *args: object, **options: object) -> NoReturn:
        raise MissingPackageError(f"{self.__name} is used, but it did not import: {self.__cause}")

    __bool__ = __iter__ = __len__ = __getitem__ = __contains__ = __reduce_ex__ = __call__
    __lt__ = __le__ = __gt__ = __ge__ = __int__ = __float__ = __index__ = __call__

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (type("Absent", (), {"__new__": self.__call__}),)

    def __instancecheck__(self, value: object) -> bool:
        return False


def mentioned_in(file: ast.AST) -> set[object]:
    """Its names, and its constants, as in `__all__`."""
    nodes = (x for x in ast.walk(file) if isinstance(x, (ast.Name, ast.Constant)))
    return {"*", *(x.id if isinstance(x, ast.Name) else x.value for x in nodes)}


def can_do_without(module: str, statement: ast.AST, used: set[object]) -> bool:
    """Whether this import, at the top level of a file, may fail only once it is used."""
    if module.partition(".")[0] in (*SELDOM_USED, *DROPPED_FROM_PYTHON):
        return True
    if not isinstance(statement, ast.ImportFrom):  # it may be there for its side effects
        return False
    return not any((each.asname or each.name) in used for each in statement.names)


def _is_spared(module: str, error: ImportError, frame: FrameType) -> bool:
    if frame.f_code.co_name != "<module>":
        return False
    # A package's `__init__` imports for others, and a module that is there may register models.
    is_needed = "__path__" in frame.f_globals or not f"{module}.".startswith(f"{error.name}.")
    if is_needed and module.partition(".")[0] not in SELDOM_USED:
        return False
    file, *nodes = nodes_at(frame)
    statements = [x for x in nodes if isinstance(x, (ast.Import, ast.ImportFrom))]
    is_unused = bool(statements) and can_do_without(module, statements[0], mentioned_in(file))
    return is_unused and not _is_optional()


def _is_optional() -> bool:
    """Whether a file that led here, or the function that imported it, would survive the error."""
    for frame in callers():
        statement = running_in(frame)
        if statement and statement.has_fallback:
            return True
        if frame.f_code.co_name != "<module>":
            break
    return False


@Repair("python", on=("builtins",))
def defer_absent_imports(builtins: ModuleType) -> None:
    """Lets a file import detectron2, ipdb, tkinter or an unused name, which fail only on use."""
    original: Callable[..., object] = builtins.__import__

    # No finder would do: its modules would stay in `sys.modules`, where libraries look for them.
    def import_or_defer(
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> object:
        try:
            return original(name, globals, locals, fromlist, level)
        except ImportError as error:
            if level or not _is_spared(name, error, sys._getframe(1)):
                raise
            return _Absent(name if fromlist else name.partition(".")[0], str(error))

    vars(builtins).update(__import__=import_or_defer)


class _Distribution:
    def __init__(self, name: str) -> None:
        self.project_name, self.version = name, metadata.version(name)
        self.location = str(metadata.distribution(name).locate_file(""))


@Repair("pkg_resources", if_absent=True)
def restore_version_queries(module: ModuleType) -> None:
    """Answers questions about versions, which setuptools no longer does."""

    def parse_version(text: str) -> object:
        from packaging.version import Version

        return Version(text)

    restore(
        module,
        get_distribution=_Distribution,
        DistributionNotFound=metadata.PackageNotFoundError,
        parse_version=parse_version,
        declare_namespace=lambda name: None,
    )
