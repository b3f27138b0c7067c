"""Chooses versions of mmcv, mmdet, mmseg and mmdet3d that suit a project, and one another."""

from __future__ import annotations

import itertools
import re
from typing import Collection, Iterator, Mapping, NamedTuple

from ...errors import InputError
from ...other_packages import is_installed, is_pips_folder, is_within, package_folder, version_of
from ..checkout import text_of
from ..repairs.mmcv import pass_version_check
from .libraries import LIBRARIES
from .pins import Pins

# For where the project names no version, or none that fits. The first is the best.
DEFAULTS = {
    "mmdet3d": ("1.0.0rc6", "0.17.1", "1.4.0", "0.11.0"),
    "mmcv": ("1.6.0", "1.4.0", "1.5.0", "1.2.4", "2.1.0", "2.0.1"),
    "mmdet": ("2.28.2", "2.14.0", "2.20.0", "2.10.0", "3.3.0", "3.2.0", "3.0.0"),
    "mmseg": ("0.30.0", "0.14.1", "0.20.2", "0.13.0", "1.2.2"),
}
# What each release asserts as it is imported. A row holds from its release until the next row's.
_ASSERTED = {
    "mmdet3d": {
        "0.9": "mmcv>=1.2.4,<=1.3 mmdet>=2.5,<3",
        "0.12": "mmcv>=1.2.4,<=1.4 mmdet>=2.10,<=2.11",
        "0.14": "mmcv>=1.3.1,<=1.4 mmdet>=2.10,<=2.11 mmseg>=0.13,<=0.13",
        "0.15": "mmcv>=1.3.8,<=1.4 mmdet>=2.14,<3 mmseg>=0.14.1,<1",
        "0.17.3": "mmcv>=1.3.8,<=1.5 mmdet>=2.14,<3 mmseg>=0.14.1,<1",
        "0.18": "mmcv>=1.3.8,<=1.5 mmdet>=2.19,<3 mmseg>=0.20,<1",
        "1.0.0rc1": "mmcv>=1.4.8,<=1.5 mmdet>=2.19,<3 mmseg>=0.20,<1",
        "1.0.0rc2": "mmcv>=1.4.8,<=1.6 mmdet>=2.24,<3 mmseg>=0.20,<1",
        "1.0.0rc4": "mmcv>=1.5.2,<=1.7 mmdet>=2.24,<3 mmseg>=0.20,<1",
        "1.1.0rc0": "mmcv>=2.0.0rc4,<2.1 mmdet>=3.0.0rc0,<3.1",
        "1.2": "mmcv>=2.0.0rc4,<2.1 mmdet>=3,<3.2",
        "1.3": "mmcv>=2.0.0rc4,<2.2 mmdet>=3,<3.3",
        "1.4": "mmcv>=2.0.0rc4,<2.2 mmdet>=3,<3.4",
    },
    "mmdet": {
        "2.9": "mmcv>=1.2.4,<=1.3",
        "2.11": "mmcv>=1.2.4,<=1.4",
        "2.12": "mmcv>=1.3.8,<=1.4",
        "2.19": "mmcv>=1.3.17,<=1.5",
        "2.24": "mmcv>=1.3.17,<=1.6",
        "2.25.1": "mmcv>=1.3.17,<=1.7",
        "2.26": "mmcv>=1.4.8,<1.8",  # it asserts only 1.3.17, as does mmseg 0.29.1
        "3.0.0rc0": "mmcv>=2.0.0rc4,<2.1",
        "3.2": "mmcv>=2.0.0rc4,<2.2",
    },
    "mmseg": {
        "0.13": "mmcv>=1.3.1,<=1.4",
        "0.15": "mmcv>=1.3.13,<=1.4",
        "0.20": "mmcv>=1.3.13,<=1.5",
        "0.24": "mmcv>=1.3.13,<=1.6",
        "0.27": "mmcv>=1.3.13,<1.7",
        "0.29.1": "mmcv>=1.4.8,<1.8",
        "1.0.0rc0": "mmcv>=2.0.0rc4,<2.1",
        "1.2": "mmcv>=2.0.0rc4,<2.2",
    },
    "mmcv": {"1.2.4": ""},
}
# From each of these releases on, code that was written for an earlier one fails, or is wrong.
_BREAKS = {
    "mmdet3d": ("1.0.0rc0", "1.1.0rc0"),  # the first turned its boxes the other way
    "mmcv": ("2.0.0rc0",),
    "mmdet": ("3.0.0rc0",),
    "mmseg": ("1.0.0rc0",),
}
# What an import shows of the mmcv that a project was written for.
_MMCV_FOR = {"mmcv.runner": "<2.0.0rc0", "mmcv.parallel": "<2.0.0rc0", "mmengine": ">=2.0.0rc0"}


class Release(NamedTuple):
    version: str
    accepts: Mapping[str, str]  # the bounds that it sets on the others
    reason: str = ""  # for installing it; the copy that Python finds has none


def _from_the_index(name: str, version: str, reason: str) -> Iterator[Release]:
    """There is none if it is too old to run."""
    rows = [row for first, row in _ASSERTED[name].items() if is_within(version, f">={first}")]
    for row in rows[-1:]:
        yield Release(version, dict(re.findall(r"(\w+)(>\S+)", row)), reason)


def found_release(name: str) -> Release | None:
    """The copy that Python finds, with the bounds that its own source asserts."""
    folder = package_folder(name)
    if not (folder and is_installed(name)):
        return None
    text, accepts = text_of(folder / "__init__.py").lower(), {}
    for other in DEFAULTS:
        bounds = re.findall(rf"""(?m)^{other}_m(?:in|ax)\w* = ["']([\w.]+)""", text)
        if len(bounds) == 2:
            sign = "<" if re.search(rf"{other}_version <(?!=)", text) else "<="
            accepts[other] = f">={bounds[0]},{sign}{bounds[1]}"
    return Release(version_of(name) or "", accepts)


def conflicts(releases: Mapping[str, Release]) -> Iterator[str]:
    for name, release in releases.items():
        for other in sorted(release.accepts.keys() & releases.keys()):
            bounds, version = release.accepts[other], releases[other].version
            is_let_pass = other == "mmcv" and is_within(version, pass_version_check.library)
            if version and not is_within("2.1.0" if is_let_pass else version, bounds):
                yield f"{name} {release.version} needs {other}{bounds}, and not {version}"


def _is_alike(name: str, version: str, other: str) -> bool:
    return all(is_within(version, f"<{x}") == is_within(other, f"<{x}") for x in _BREAKS[name])


class Choice:
    """The releases for a project that imports these modules."""

    def __init__(self, modules: Collection[str], pins: Pins) -> None:
        self._pins = pins
        self._names = [name for name in DEFAULTS if name in modules]
        bounds = next((_MMCV_FOR[each] for each in _MMCV_FOR if each in modules), "")
        self._project = Release("itself", {"mmcv": bounds})

    def _pinned(self, name: str) -> list[Release]:
        return [
            release
            for version, file in self._pins.of(LIBRARIES[name].distribution)
            # People write 1.0.0 for the candidates of mmdet3d, which never had that release.
            for meant in ["1.0.0rc6" if (name, version) == ("mmdet3d", "1.0.0") else version]
            for release in _from_the_index(name, meant, f"{file} names it")
        ]

    def _candidates(self, name: str, takes_older: bool) -> list[Release]:
        found, pinned = found_release(name), self._pinned(name)
        folder = package_folder(name)
        if found and folder and not is_pips_folder(folder.parent):  # pip cannot replace it
            return [found]
        reason = "it suits the other versions"
        listed = [*pinned, *(x for v in DEFAULTS[name] for x in _from_the_index(name, v, reason))]
        if found is None:
            return listed
        wanted = pinned[0].version if pinned else found.version
        is_new_enough = takes_older or is_within(found.version, f">={wanted}")
        rank = 0 if is_new_enough and _is_alike(name, found.version, wanted) else len(pinned)
        listed.insert(rank, found)
        return [found if each.version == found.version else each for each in listed]

    def best(self, takes_older: bool = False) -> dict[str, Release]:
        """What is installed comes first, then what the project names, then the defaults.

        Args:
            takes_older: whether to keep a release that is older than the project names.
        """
        names = sorted(DEFAULTS, key=lambda x: (not self._pinned(x), not is_installed(x)))
        candidates = (self._candidates(name, takes_older) for name in names)
        first_conflict = None
        for combination in itertools.product(*candidates):
            tried, used = dict(zip(names, combination)), [*self._names]
            for name in used:
                used += [each for each in tried[name].accepts if each not in used]
            chosen = {name: tried[name] for name in DEFAULTS if name in used}
            conflict = next(conflicts({"the project": self._project, **chosen}), None)
            if conflict is None:
                return chosen
            first_conflict = first_conflict or conflict
        raise InputError(
            f"no releases of OpenMMLab's libraries fit together here: {first_conflict}. A copy "
            "that pip did not install is kept, so take one that is wrong off PYTHONPATH"
        )
