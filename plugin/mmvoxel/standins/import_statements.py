"""Reads from a project's source what it imports, and whether it can do without that."""

from __future__ import annotations

import ast
import importlib.util
import sys
import warnings
from pathlib import Path
from types import FrameType
from typing import Iterator, NamedTuple

_CATCHES_IMPORT_ERROR = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


class Statement(NamedTuple):
    file: Path
    node: ast.stmt
    has_fallback: bool  # whether a `try` around it carries on after an ImportError

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, (ast.Import, ast.ImportFrom))

    def modules(self, package: str) -> dict[str, bool]:
        """The full names that it imports, and whether each is sure to be a module's."""
        if isinstance(self.node, ast.Import):
            return {each.name: True for each in self.node.names}
        if not isinstance(self.node, ast.ImportFrom):
            return {}
        try:
            relative = "." * self.node.level + (self.node.module or "")
            source = importlib.util.resolve_name(relative, package)
        except (ImportError, ValueError):  # it reaches above the package
            return {}
        return {source: True, **{f"{source}.{each.name}": False for each in self.node.names}}


def _carries_on(handler: ast.ExceptHandler) -> bool:
    caught = {getattr(x, "id", "") for x in ast.walk(handler.type)} if handler.type else None
    is_caught = caught is None or bool(caught & _CATCHES_IMPORT_ERROR)
    return is_caught and not isinstance(handler.body[-1], ast.Raise)


def _inside(file: Path, parent: ast.AST, has_fallback: bool) -> Iterator[Statement]:
    tried = (
        parent.body
        if isinstance(parent, ast.Try) and any(map(_carries_on, parent.handlers))
        else ()
    )
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.expr):
            continue
        is_guarded = has_fallback or node in tried
        if isinstance(node, ast.stmt):
            yield Statement(file, node, is_guarded)
        yield from _inside(file, node, is_guarded)


def statements_in(file: Path) -> list[Statement]:
    """Each comes before those inside it. A file that cannot be parsed has none."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the project's escape sequences
            return list(_inside(file, ast.parse(file.read_bytes()), False))
    except (OSError, SyntaxError, ValueError):
        return []


def callers() -> Iterator[FrameType]:
    """From the innermost, without the frames of Python's import system or of the stand-ins."""
    frame: FrameType | None = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if not f"{module}.".startswith(("importlib.", "_frozen_importlib", f"{__package__}.")):
            yield frame
        frame = frame.f_back


def running_in(frame: FrameType) -> Statement | None:
    """The innermost statement on the frame's line."""
    for each in reversed(statements_in(Path(frame.f_code.co_filename))):
        if each.node.lineno <= frame.f_lineno <= (each.node.end_lineno or 0):
            return each
    return None


def caller_has_fallback() -> bool:
    """Whether the caller, or an import statement that led to it, would survive an ImportError."""
    for depth, frame in enumerate(callers()):
        statement = running_in(frame)
        if statement is None or (depth and not statement.is_import):
            return False
        if statement.has_fallback:
            return True
    return False
