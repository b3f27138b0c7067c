"""Carries a plan out with pip. Nothing is compiled, and torch stays as it is."""

from __future__ import annotations

import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterator, Sequence

from ...errors import MissingPackageError
from ...other_packages import distributions_of, is_installed, is_within, pips_version
from .plan import Step

_KEPT = ("torch", "torchvision", "torchaudio", "triton")


def replaced_by(step: Step) -> dict[str, str]:
    """The distributions that now own its files, with their versions."""
    version = pips_version(step.library.distribution)
    return {step.library.distribution: version} if version else distributions_of(step.module)


def refusals(steps: Sequence[Step]) -> Iterator[str]:
    """Why these steps cannot be taken here."""
    torch = pips_version("torch") or ""
    if "+" in torch and any(each.module == "torchvision" for each in steps):
        yield (
            f"torchvision is missing, and PyPI's does not run beside torch {torch}. Install it "
            "first, from the index that this torch came from"
        )
    if steps and not is_installed("pip"):
        yield f"this environment has no pip. Add it first, with: {sys.executable} -m ensurepip"


def _constraints() -> Iterator[str]:
    for name in _KEPT:
        if pips_version(name):
            yield f"{name}=={pips_version(name)}"
    # What was built for one major release of numpy, as an older torch is, fails on the other.
    if is_within(pips_version("numpy") or "", "<2"):
        yield from ("numpy<2", "pyarrow<26")  # which needs numpy 2, and does not say so
    else:
        yield "numpy>=2"


def _pip(folder: Path, *words: object, **variables: str) -> None:
    """In the project's folder, pip would take a name for a path, and Python a pip.py for pip."""
    command = [sys.executable, "-m", "pip", *map(str, words)]
    if subprocess.run(command, cwd=folder, env={**os.environ, **variables}).returncode:
        raise MissingPackageError(
            f"`pip {words[0]}` failed for the reason above; mend that, and run this again"
        )


def _fetch_wheels(folder: Path, steps: Sequence[Step]) -> list[Path]:
    """pip takes pure_wheel.py for setuptools. Such a wheel must not enter its cache."""
    backend = folder / "backend/setuptools"
    backend.mkdir(parents=True)
    (backend / "__init__.py").touch()
    shutil.copy(Path(__file__).with_name("pure_wheel.py"), backend / "build_meta.py")
    options = ["--no-deps", "--no-cache-dir", "--no-build-isolation", "--use-pep517"]
    options += [f"--no-binary={x.library.distribution}" for x in steps if x.library.from_source]
    words = [*options, "--prefer-binary", "--wheel-dir=wheels", *(x.requirement for x in steps)]
    python_path = filter(None, [str(backend.parent), os.environ.get("PYTHONPATH")])
    _pip(folder, "wheel", *words, PYTHONPATH=os.pathsep.join(python_path))
    return sorted(folder.glob("wheels/*.whl"))


def install(steps: Sequence[Step]) -> None:
    """Nothing is removed until all that the project requires has been downloaded."""
    alone = [each for each in steps if each.library.needs]
    replaced = [name for each in alone for name in replaced_by(each)]
    with tempfile.TemporaryDirectory(prefix="mmvoxel-setup-") as name:
        folder = Path(name)
        (folder / "kept.txt").write_text("\n".join(_constraints()))

        def install_with_their_own_requirements(is_required: bool) -> None:
            chosen = [x for x in steps if x not in alone and x.is_required == is_required]
            options = "--only-binary=:all:", "--constraint=kept.txt", "--no-warn-conflicts"
            if chosen:
                _pip(folder, "install", *options, *(each.requirement for each in chosen))

        wheels = _fetch_wheels(folder, alone) if alone else []
        install_with_their_own_requirements(is_required=True)
        if replaced:
            _pip(folder, "uninstall", "--yes", *replaced)
        if wheels:
            _pip(folder, "install", "--no-deps", *wheels)
        install_with_their_own_requirements(is_required=False)
    importlib.invalidate_caches()
