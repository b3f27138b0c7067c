"""Follows a project's imports through its source, to learn what it needs. Nothing is imported."""

from __future__ import annotations

import ast
import functools
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple, Sequence

from ..other_packages import package_folder
from .checkout import FORKED_PACKAGES, Checkout
from .import_statements import Statement, statements_in
from .repairs.imports import SELDOM_USED, can_do_without, mentioned_in


class Import(NamedTuple):
    name: str  # of a module, or of what is taken from one
    is_module: bool  # whether it is sure to be the first
    file: Path
    is_required: bool  # whether it runs as the project starts, and has no fallback
    node: ast.stmt

    @property
    def package(self) -> str:
        return self.name.partition(".")[0]

    def can_wait(self) -> bool:
        """Whether `run` lets it fail only once it is used."""
        if self.file.name == "__init__.py" and self.package not in SELDOM_USED:
            return False
        return can_do_without(self.name, self.node, _mentioned(self.file, self.file.read_bytes()))


@functools.lru_cache(maxsize=1)  # a file's imports are asked about in a row
def _mentioned(file: Path, content: bytes) -> set[object]:
    statements = [each.node for each in statements_in(file) if each.node.col_offset == 0]
    return mentioned_in(ast.Module(statements, []))


def _always_run(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield node
        if isinstance(node, (ast.Try, ast.With)):
            yield from _always_run(node.body)


def _packages_in(file: Path, body: Iterable[ast.stmt]) -> set[str]:
    names = (name for node in body for name in Statement(file, node, False).modules(""))
    return {name.partition(".")[0] for name in names}


def _imports_in(file: Path, package: str) -> Iterator[Import]:
    statements = statements_in(file)
    always = set(_always_run(each.node for each in statements if each.node.col_offset == 0))
    for each in statements:
        is_required = each.node in always and not each.has_fallback
        for name, is_module in each.modules(package).items():
            yield Import(name, is_module, file, is_required, each.node)
        if is_required and isinstance(each.node, ast.Try):
            # A fallback on the same package only chooses between its versions.
            again = _packages_in(file, (x for h in each.node.handlers for x in h.body))
            for name in sorted(again & _packages_in(file, each.node.body)):
                yield Import(name, True, file, True, each.node)


def _files_of(module: str, folders: Sequence[Path]) -> list[tuple[Path, str]]:
    """What importing it runs, from the first folder that has it. Each file is with its package."""
    parts, found = module.split("."), []
    for folder in folders if all(parts) else ():
        for count in range(1, len(parts) + 1):
            path = folder.joinpath(*parts[:count])
            if (path / "__init__.py").is_file():
                found.append((path / "__init__.py", ".".join(parts[:count])))
            elif path.with_suffix(".py").is_file():
                found.append((path.with_suffix(".py"), ".".join(parts[: count - 1])))
        if found:
            break
    return found


def follow_imports(
    checkout: Checkout, scripts: Iterable[Path], modules: Iterable[str] = ()
) -> list[Import]:
    """Every import that these lead to, in the checkout and in a fork that it builds on.

    Call it with the checkout on Python's path.
    """
    roots = tuple(map(Path, checkout.folders))
    forks = {name: package_folder(name) for name in FORKED_PACKAGES}
    files_of = functools.lru_cache(maxsize=None)(_files_of)
    found: list[Import] = []
    is_required_by_file: dict[Path, bool] = {}
    waiting = [(each, "", (each.parent, *roots), True) for each in scripts]

    def follow(name: str, folders: tuple[Path, ...], is_required: bool) -> None:
        fork = forks.get(name.partition(".")[0])
        files = files_of(name, (fork.parent,) if fork else folders)
        waiting.extend((file, package, folders, is_required) for file, package in files)

    for module in modules:
        follow(module, roots, True)
    for file, package, folders, is_required in waiting:
        if is_required_by_file.get(file) in (True, is_required):
            continue
        is_required_by_file[file] = is_required
        for each in _imports_in(file, package):
            found.append(each._replace(is_required=is_required and each.is_required))
            follow(each.name, folders, found[-1].is_required)
    return found
