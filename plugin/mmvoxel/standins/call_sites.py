"""Reads the source of a running call, for a repair that only some ways of calling need."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings
from types import FrameType


@functools.lru_cache(maxsize=64)
def _parsed(file: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave them when it compiled the file
            return ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # the file has changed since, or is not the code's real source
        return ast.parse("")


@functools.lru_cache(maxsize=4096)
def _enclosing(file: str, line: int) -> tuple[ast.AST, ...]:
    found: list[ast.AST] = [_parsed(file)]
    for node in found:
        for child in ast.iter_child_nodes(node):
            first, last = getattr(child, "lineno", line), getattr(child, "end_lineno", line)
            if first <= line <= last:
                found.append(child)
    return tuple(found)


def nodes_at(frame: FrameType) -> tuple[ast.AST, ...]:
    """The syntax that encloses the frame's current line, starting with the whole file."""
    return _enclosing(frame.f_code.co_filename, frame.f_lineno or 0)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def names_in(*nodes: ast.AST) -> set[str]:
    return {x.id for node in nodes for x in ast.walk(node) if isinstance(x, ast.Name)}


def is_asserting(frame: FrameType) -> bool:
    """Whether the line is in an `assert` that wants a yes, as in `assert a.is_cuda`."""
    tests = [node.test for node in nodes_at(frame) if isinstance(node, ast.Assert)]
    parts = [part for test in tests for part in ast.walk(test)]
    return bool(tests) and not any(isinstance(x, (ast.Not, ast.IfExp)) for x in parts)


def is_refusing_the_cpu(frame: FrameType) -> bool:
    """Whether the line is a project's `if not a.is_cuda`, and the next one raises."""
    nodes = nodes_at(frame)
    guards = [x for x in nodes if isinstance(x, ast.If) and isinstance(x.body[0], ast.Raise)]
    parts = [part for guard in guards if guard.test in nodes for part in ast.walk(guard.test)]
    negated = [x for part in parts if isinstance(part, ast.UnaryOp) for x in ast.walk(part)]
    asks = any(isinstance(x, ast.Attribute) and x.attr == "is_cuda" for x in negated)
    return asks and package_of(frame) not in ("torch", "mmvoxel")
