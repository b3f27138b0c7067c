"""Tries, in a process under `mmvoxel run`, what a project imports from other libraries."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterable

from ..launch import Launch

# Not as `__main__`, where the stand-ins would take our `try` for a project's fallback.
_PROGRAM = f"import sys, {__name__} as trial; trial.try_imports(sys.argv[1])"


def failing_imports(launch: Launch, names: Iterable[tuple[str, bool]]) -> dict[str, str]:
    """The error of each name that fails. Each comes with whether it is sure to be a module's."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "names.json")
        file.write_text(json.dumps(list(names)))
        ended = subprocess.run(
            [sys.executable, "-c", _PROGRAM, str(file)],
            env={**os.environ, **launch.variables()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if ended.returncode == 0:
            return dict(json.loads(file.read_text()))
    said = ended.stderr.decode(errors="replace").strip().splitlines()
    return {"": said[-1] if said else f"Python ended with the status {ended.returncode}"}


def _error_of(name: str, is_module: bool) -> str | None:
    module, _, leaf = name.rpartition(".")
    try:
        if is_module:
            __import__(name)
        elif not hasattr(__import__(module, fromlist=[leaf]), leaf):
            return f"{module} has no {leaf}"
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())}"
    return None


def try_imports(path: str) -> None:
    file = Path(path)
    errors: dict[str, str] = {}
    for name, is_module in json.loads(file.read_text()):
        is_of_a_failed_one = any(name.startswith(f"{each}.") for each in errors)
        error = None if is_of_a_failed_one else _error_of(name, is_module)
        if error:
            errors[name] = error
    file.write_text(json.dumps(errors))
