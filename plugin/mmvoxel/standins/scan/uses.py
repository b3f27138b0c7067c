"""Reads what a project's files use from the modules that they import."""

from __future__ import annotations

import ast
import functools
from pathlib import Path
from typing import Iterator, Mapping, NamedTuple

from ..compiled import MMCV
from ..import_statements import statements_in


class Use(NamedTuple):
    names: frozenset[str]  # in full; several if the file imports different things under one alias
    file: Path
    line: int
    keywords: tuple[str, ...] | None = None  # None unless it is called, or derived from
    is_import: bool = False


def _dotted(node: ast.AST) -> list[str]:
    """["a", "b"] for `a.b`, and [] for what does not start with a plain name."""
    if isinstance(node, ast.Attribute):
        before = _dotted(node.value)
        return [*before, node.attr] if before else []
    return [node.id] if isinstance(node, ast.Name) else []


class Source:
    """One Python file."""

    def __init__(self, file: Path, package: str) -> None:
        self.file, self._package = file, package
        self.statements = statements_in(file)
        self.nodes: dict[ast.AST, None] = {}  # each comes before those inside it
        for each in self.statements:
            if each.node not in self.nodes:
                self.nodes.update(dict.fromkeys(ast.walk(each.node)))
        self.aliases: dict[str, set[str]] = {}
        self.imported: set[str] = set()
        self._tried: set[str] = set()  # imported where a `try` would carry on without it
        for each in self.statements:
            modules = list(each.modules(package))
            for alias, name in self._bindings(each.node, modules):
                self.aliases.setdefault(alias, set()).add(name)
            self.imported.update(modules)
            if each.has_fallback:
                self._tried.update(modules)

    def _bindings(self, node: ast.stmt, modules: list[str]) -> Iterator[tuple[str, str]]:
        if isinstance(node, ast.Import):
            for each in node.names:
                top = each.name.partition(".")[0]
                yield (each.asname, each.name) if each.asname else (top, top)
        elif isinstance(node, ast.ImportFrom) and modules:
            for each in node.names:
                yield each.asname or each.name, f"{modules[0]}.{each.name}"
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            value, alias = node.value, node.targets[0].id
            if isinstance(value, ast.Call) and _dotted(value.func)[-1:] == ["load_ext"]:
                yield alias, MMCV
            else:
                yield from ((alias, name) for name in self._full_names(value))

    def _full_names(self, node: ast.AST) -> frozenset[str]:
        first, *rest = _dotted(node) or [""]
        return frozenset(".".join([name, *rest]) for name in self.aliases.get(first, ()))

    @property
    def module_name(self) -> str:
        return self.file.parent.name if self.file.stem == "__init__" else self.file.stem

    def follow_exports(self, exports: Mapping[str, set[str]]) -> None:
        """`exports` says what each "module.alias" of the project's own stands for."""
        for names in self.aliases.values():
            for name in sorted(names):
                exported = exports.get(".".join(name.split(".")[-2:]))
                if exported:
                    names.remove(name)
                    names.update(exported)

    def is_beside(self, module: str) -> bool:
        """Whether that is another file of its own package, as in a project's copy of a library."""
        return self.file.parent.parent.joinpath(f"{module.replace('.', '/')}.py").is_file()

    def can_do_without(self, module: str) -> bool:
        """A fallback that compiles the module, or that may raise, is no fallback."""
        if module not in self._tried or "torch.utils.cpp_extension" in self.imported:
            return False
        handlers = (each for each in self.nodes if isinstance(each, ast.ExceptHandler))
        return not any(isinstance(x, ast.Raise) for each in handlers for x in ast.walk(each))

    @functools.cached_property
    def uses(self) -> list[Use]:
        return list(self._read_uses())

    def _read_uses(self) -> Iterator[Use]:
        for each in self.statements:
            for name in () if each.has_fallback else each.modules(self._package):
                yield Use(frozenset([name]), self.file, each.node.lineno, is_import=True)
        keywords: dict[ast.AST, tuple[str, ...]] = {}
        for node in self.nodes:
            if isinstance(node, ast.Call):
                keywords[node.func] = tuple(each.arg for each in node.keywords if each.arg)
            elif isinstance(node, ast.ClassDef):
                keywords.update(dict.fromkeys(node.bases, ()))
            elif isinstance(node, ast.Attribute) or (
                isinstance(node, ast.Name) and node in keywords
            ):
                names = self._full_names(node)
                if names:
                    yield Use(names, self.file, node.lineno, keywords.get(node))

    def attributes(self) -> Iterator[ast.Attribute]:
        return (each for each in self.nodes if isinstance(each, ast.Attribute))

    def own_members(self) -> Iterator[str]:
        """The names that its own objects may have."""
        yield from (x.node.name for x in self.statements if isinstance(x.node, ast.FunctionDef))
        for each in self.attributes():
            if isinstance(each.ctx, ast.Store) and _dotted(each.value) == ["self"]:
                yield each.attr
