"""Puts voxel_layer and the configs into the package. The metadata is in pyproject.toml."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

sys.path.insert(0, str(Path(__file__).resolve().parent / "scripts"))
import build_native

ROOT = Path(__file__).resolve().parent


class BuildVoxelLayer(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, extension: Extension) -> None:
        build_native.build(Path(self.get_ext_fullpath(extension.name)).resolve())


class BuildWithConfigs(build_py):
    """configs/ and the native sources stay where they are in the checkout, and ship in the package.

    With those sources, `mmvoxel build` needs no checkout.
    """

    def run(self) -> None:
        super().run()
        target = Path(self.build_lib, "mmvoxel/configs")
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(ROOT / "configs", target, ignore=shutil.ignore_patterns("__pycache__"))
        if not self.editable_mode:
            source = target.with_name("_native") / "source"
            shutil.rmtree(source, ignore_errors=True)
            for name in ("csrc", "examples"):
                shutil.copytree(ROOT / name, source / name)
            (source / "scripts").mkdir()
            shutil.copy(build_native.__file__, source / "scripts")


class WheelForAnyPython(bdist_wheel):
    """The library is loaded with ctypes, so it depends on the platform alone."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension("mmvoxel._native.libvoxel_layer", sources=[])],
    cmdclass={
        "build_ext": BuildVoxelLayer,
        "build_py": BuildWithConfigs,
        "bdist_wheel": WheelForAnyPython,
    },
)
