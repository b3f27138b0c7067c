"""Finds which version of a library a project was written for, by reading the project."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from ..errors import InputError
from . import without_version
from .checkout import Checkout, text_of
from .import_graph import Import, follow_imports
from .project import Settings
from .projects import PROJECTS

_INSTRUCTIONS = (
    *("*.md", "*.txt", "*.y*ml", "*.sh", "*.toml", "setup.py", "Dockerfile*"),
    *("doc*/*.md", "doc*/*/*.md", "requirements/*.txt", "*/Dockerfile*"),
)


class UnknownVersionError(InputError):
    """Nothing in the project tells it."""


def versions_of(name: str) -> list[str]:
    """The targets that this name may stand for."""
    return [each for each in PROJECTS if each != name == without_version(each)]


def _sources(files: Iterable[Path], package: str) -> dict[Path, str]:
    """Of the files that import the package, without their comments."""
    statement = re.compile(rf"(?m)^[ \t]*(from|import|import [\w., ]+,) +{package}\b")
    texts = {file: text_of(file) for file in files}
    return {file: re.sub("#.*", "", text) for file, text in texts.items() if statement.search(text)}


def _fitting_source(targets: Sequence[str], sources: Iterable[str]) -> set[str]:
    text = "\n".join(sources)
    marks = {x for each in targets for x in PROJECTS[each].version_marks if re.search(x, text)}
    return {each for each in targets if marks.issubset(PROJECTS[each].version_marks)}


def _pinned(name: str, root: Path) -> set[str]:
    """As in "torchsparse==2.1.0", "torchsparse.git@v1.4.0" or "[TorchSparse](...) (v1.4)"."""
    pin = re.compile(rf"(?i)\b{name}(?:\.git|\+\+)?[ =:@(`*\]-]{{1,5}}v?(\d+\.\d+)")
    text = "\n".join(text_of(file) for pattern in _INSTRUCTIONS for file in root.glob(pattern))
    return {f"{name}=={each}" for each in pin.findall(re.sub(r"\]\([^)]*\)", "]", text))}


def _evidence(
    name: str, checkout: Checkout, imports: Sequence[Import], settings: Sequence[Settings]
) -> Iterator[set[str]]:
    """Sets of targets that fit, from the most trusted."""
    targets, imported = versions_of(name), {each.file for each in imports}
    yield _fitting_source(targets, _sources(imported, name).values())
    sources = _sources({*imported, *checkout.python_files}, name)
    yield _fitting_source(targets, sources.values())
    yield _pinned(name, checkout.root)
    uses_mmdet3d = checkout.holds("mmdet3d") or any(x.package == "mmdet3d" for x in imports)
    if uses_mmdet3d and all("mmdet3d" in file.parts[:-1] for file in sources):
        settings = [*settings, {"sparseconv_backend": name}]  # only mmdet3d's own models use it
    yield {each for each in targets if any(map(PROJECTS[each].is_asked_for, settings))}


def with_version(name: str, imports: Sequence[Import], settings: Sequence[Settings] = ()) -> str:
    """The target for a name that needs a version. Any other name is returned as it is.

    Args:
        imports: those of the project's script.
        settings: those of its config.
    """
    left = set(versions_of(name))
    if not left:
        return name
    checkout = Checkout.find(*(each.file for each in imports[:1]))
    for fitting in _evidence(name, checkout, imports, settings):
        left = left & fitting or left
        if len(left) == 1:
            return left.pop()
    raise UnknownVersionError(
        f"The versions of {name} give different results, and nothing in {checkout.root} says "
        f"which one it was written for. Name one as the target: {', '.join(sorted(left))}"
    )


def with_the_programs_version(name: str) -> str:
    """`with_version`, for the script that Python is running."""
    scripts = [Path(x) for x in [getattr(sys.modules["__main__"], "__file__", None)] if x]
    checkout = Checkout.find(*scripts)
    with checkout.on_the_path():
        return with_version(name, follow_imports(checkout, scripts))
