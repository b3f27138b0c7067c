"""Extensions that a project compiles as it is imported."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, NoReturn

from ...errors import MissingOpError
from ..compiled import Extension, StandIn
from ..extensions import shims_for
from ..import_statements import caller_has_fallback, callers
from ..repair import Repair, wrap


class _Postponed:
    """Has our functions where there are any, and compiles the extension for the others."""

    def __init__(self, extension: Extension, build: Callable[[], ModuleType]) -> None:
        self._name, self._build, self._folder = extension.name, build, os.getcwd()
        self._ours = {k: x for shim in shims_for(extension) for k, x in shim.functions.items()}

    @functools.cached_property
    def _built(self) -> ModuleType | Exception:
        here = os.getcwd()
        os.chdir(self._folder)  # which its sources and flags may be relative to
        try:
            return self._build()
        except (ImportError, OSError, RuntimeError) as error:
            return error
        finally:
            os.chdir(here)

    def _refuse(self, name: str, /, *args: object, **options: object) -> NoReturn:
        raise MissingOpError(
            f"{name} of {self._name} did not compile, and mmvoxel has no op in its place; use a "
            f"model and a metric that do not call it, or mend this: {self._built}"
        )

    def entry(self, name: str) -> Any:
        if name in self._ours:
            return self._ours[name]
        if isinstance(self._built, Exception):
            return functools.partial(self._refuse, name)
        return getattr(self._built, name)


def _load(load: Callable[..., Any], name: str, sources: Any, *args: Any, **options: Any) -> Any:
    build = functools.partial(load, name, sources, *args, **options)
    is_on_import = next(callers()).f_code.co_name == "<module>"
    if not (is_on_import and options.get("is_python_module", True)) or caller_has_fallback():
        return build()
    files = map(Path, [sources] if isinstance(sources, str) else sources)
    text = "".join(each.read_text(errors="replace") for each in files if each.is_file())
    if "TORCH_LIBRARY" in text:  # its ops are reached through torch.ops, and not the module
        return build()
    extension = Extension(name, None, frozenset(re.findall(r'\bm\.def\(\s*"(\w+)"', text)))
    return StandIn(extension, _Postponed(extension, build).entry)


@Repair("torch", on=("torch.utils.cpp_extension",))
def compile_on_first_use(module: ModuleType) -> None:
    """Puts off compiling an extension from the project's import until it is used."""
    wrap(module, "load", _load)
