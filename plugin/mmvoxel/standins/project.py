"""The record of a project. All that differs between the targets of `replace_ops` is in it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Mapping, Union

from ..other_packages import package_folder
from .compiled import Extension, extensions_under
from .package_swap import Package
from .packages.flash_attn import FLASH_ATTN
from .packages.torch_scatter import TORCH_SCATTER

Part = Union[Extension, Package]  # what can be replaced
Settings = Mapping[str, object]  # one dict of a config


@dataclass(frozen=True)
class Project:
    title: str  # as `doctor` calls it
    order: str = "zyx"
    voxel_ops: tuple[str, ...] = ()  # the extensions that may hold them; one must be there
    if_absent: str = ""  # the advice if none of them is
    own_packages: tuple[str, ...] = ()  # the Python files of each one's `ops` import extensions
    generates_version: bool = False  # whether building one writes its version.py
    top_level_extensions: tuple[str, ...] = ()
    builds_on: tuple[Project, ...] = ()  # whose voxel ops are replaced too, if they do not load
    packages: tuple[Package, ...] = ()
    spare_packages: tuple[Package, ...] = (TORCH_SCATTER, FLASH_ATTN)  # only if they do not import
    # Given each dict of a detector's config, and {"imports": MODULE} for each custom import.
    is_asked_for: Callable[[Settings], bool] = lambda settings: False
    # Of a target with a version: patterns of source that this version runs, but not every other.
    version_marks: tuple[str, ...] = ()
    vendored_extensions: tuple[str, ...] = ()  # a project that imports one needs this target
    needs_gpu: bool = False  # whether its library, even if it imports, has nothing for a CPU
    optional_packages: tuple[str, ...] = ()  # which it imports, and a repair lets it do without

    def find_voxel_ops(self) -> list[Extension]:
        return list(filter(None, map(Extension.find, self.voxel_ops)))

    def find_other_extensions(self, voxel_ops: list[Extension]) -> list[Extension]:
        """Of a fork, those beside these voxel ops."""
        beside = (x.name.rpartition(".voxel.")[0] for x in voxel_ops if ".voxel." in x.name)
        found = [x for each in beside for x in extensions_under(each)]
        return found + [Extension(name, None) for name in self.top_level_extensions]

    def find_own_parts(self, package: str) -> list[Part]:
        """What building one of `own_packages` would make: its extensions, and its version.py."""
        folder, version = package_folder(package), f"{package}.version"
        parts: list[Part] = [*extensions_under(f"{package}.ops")]
        if self.generates_version and folder and not (folder / "version.py").exists():
            parts.append(Package(version, {version: {"__version__": "0.0.0+unbuilt"}}))
        return parts


def starts(settings: Settings, key: str, *prefixes: str) -> bool:
    return str(settings.get(key)).startswith(prefixes)
