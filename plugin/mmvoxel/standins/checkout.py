"""Finds a project's checkout, and the files by which its code is entered. None of them is run."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import ContextManager, Iterable, Iterator

from ..other_packages import is_pips_folder, patched

# A checkout may hold its own copy of one of these, in any of its folders.
FORKED_PACKAGES = ("mmdet3d", "mmdet", "mmseg", "pcdet")
_MARKS = (".git", "setup.py", "pyproject.toml", "LICENSE*", "requirement*.txt", "tools/train.py")
_NOT_ITS_CODE = {"build", "demo", "node_modules", "site-packages", "test", "tests", "work_dirs"}
_LEVELS_WITHOUT_CODE = 3  # below which there is only data, of which there may be a million files


def _root_above(folder: Path) -> Path | None:
    for each in [folder, *folder.parents][:4]:
        if each != folder and each in (Path.home(), each.parent):
            return None
        if any(next(each.glob(mark), None) for mark in _MARKS):
            return each
    return None


def _python_files(folder: Path, levels_left: int = _LEVELS_WITHOUT_CODE + 1) -> Iterator[Path]:
    try:
        entries = sorted(os.scandir(folder), key=lambda each: each.name)
    except OSError:
        return
    if any(each.name in ("pyvenv.cfg", "conda-meta") for each in entries):
        return
    files = [Path(each) for each in entries if each.name.endswith(".py")]
    yield from files
    levels_left = _LEVELS_WITHOUT_CODE if files else levels_left - 1
    for each in entries if levels_left else ():
        is_skipped = each.name.startswith(".") or each.name in _NOT_ITS_CODE
        if each.is_dir(follow_symlinks=False) and not is_skipped:
            yield from _python_files(Path(each), levels_left)


def text_of(file: Path) -> str:
    """Empty for what is no readable file."""
    with contextlib.suppress(OSError):
        if file.is_file():
            return file.read_text(errors="replace")
    return ""


def with_folders(folders: Iterable[str]) -> list[str]:
    """Python's path with a checkout's folders, which come before what pip has installed."""
    new = [each for each in folders if each not in sys.path]
    at = [*map(is_pips_folder, sys.path), True].index(True)
    return [*sys.path[:at], *new, *sys.path[at:]]


@dataclass(frozen=True)
class Checkout:
    root: Path
    is_project: bool = True  # or else it is just the current folder, which may hold anything

    @staticmethod
    def find(*scripts: Path) -> Checkout:
        """The one that holds the current folder, or else one of these files."""
        folders = [Path.cwd(), *(each.resolve().parent for each in scripts)]
        root = next(filter(None, map(_root_above, folders)), None)
        return Checkout(root) if root else Checkout(Path.cwd(), os.path.isfile("train.py"))

    @functools.cached_property
    def folders(self) -> list[str]:
        """Those that installing it would put on Python's path."""
        folders = [self.root]
        for name in FORKED_PACKAGES if self.is_project else ():
            holders = (each.parents[1] for each in self.root.glob(f"*/{name}/__init__.py"))
            copies = [each for each in holders if not (each / "__init__.py").exists()]
            if len(copies) == 1:  # of several, only PYTHONPATH can tell which is meant
                folders += copies
        return [str(each) for each in dict.fromkeys(folders)]

    def on_the_path(self) -> ContextManager[None]:
        return patched(sys, "path", with_folders(self.folders))

    def holds(self, package: str) -> bool:
        return any(Path(each, package, "__init__.py").is_file() for each in self.folders)

    @functools.cached_property
    def python_files(self) -> list[Path]:
        return list(_python_files(self.root)) if self.is_project else []

    def packages(self) -> list[str]:
        """Its packages and their subpackages, which registries import by name."""
        patterns = "*/__init__.py", "*/*/__init__.py"
        if not self.is_project:
            return []
        found = (
            file.parent.relative_to(folder).parts
            for folder in map(Path, self.folders)
            for pattern in patterns
            for file in sorted(folder.glob(pattern))
        )
        skipped = {*_NOT_ITS_CODE, "tools", "scripts"}
        return [".".join(x) for x in found if self.holds(x[0]) and x[0] not in skipped]

    def scripts(self, pattern: str) -> list[Path]:
        """Those at its top or under tools/ whose names start with this regular expression."""
        tools = self.root / "tools"
        files = (x for x in self.python_files if x.parent == self.root or tools in x.parents)
        return [each for each in files if re.match(pattern, each.name)]
