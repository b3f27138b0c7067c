"""The versions and the packages that a project's own instructions name.

Only what has the form of a name or of a version is taken, so no other text can reach pip.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from ..checkout import text_of

_VERSION = r"v?(\d+\.\d+\.\d+(?:rc\d+)?)(?!\w|\.\w)"
# As in "mmdet==2.14.0", "mmdet=2.14.0=pypi_0", "mmdet 2.14.0", "cd mmcv-1.3.9" or "(v1.0.0rc4)".
_PIN = re.compile(rf"([a-z][\w-]*?)[ =:(`*\]-]{{1,5}}{_VERSION}", re.ASCII)
_CLONE = re.compile(r"git clone .*[/:]open-mmlab/(\w+)")
_CHECKOUT = re.compile(rf"git (?:checkout|clone)\b.*?[ /]{_VERSION}", re.ASCII)
_OTHER_NAMES = {
    "mmcv-full": "mmcv",
    "mmcv-lite": "mmcv",
    "mmdetection": "mmdet",
    "mmdetection3d": "mmdet3d",
    "mmseg": "mmsegmentation",
}
_REQUIREMENTS = ("requirement*.txt", "requirements/*.txt", "env*.y*ml")
_PAGES = ("*.md", "doc*/*.md", "doc*/*/*.md")
_INHERITED = re.compile("change|compat|faq|getting_started")  # a fork keeps these as they were


class Pin(NamedTuple):
    version: str
    file: Path  # from the root of the checkout


def _canonical(name: str) -> str:
    name = name.lower().replace("_", "-")
    return _OTHER_NAMES.get(name, name)


def _files(root: Path, *patterns: str) -> list[Path]:
    return [file for pattern in patterns for file in sorted(root.glob(pattern))]


def _instructions(root: Path) -> list[Path]:
    """The most trusted comes first. A Dockerfile is often left from an older release."""
    pages = [each for each in _files(root, *_PAGES) if not _INHERITED.search(each.name)]
    pages.sort(key=lambda page: not re.search("(?i)install|setup|env", page.name))
    return [*_files(root, *_REQUIREMENTS), *pages, *_files(root, "Dockerfile*", "*/Dockerfile*")]


class Pins:
    def __init__(self, root: Path) -> None:
        self._pins: dict[str, dict[str, Pin]] = {}
        for file in _instructions(root):
            cloned = ""
            for line in text_of(file).lower().splitlines():
                line = re.sub(r"\]\([^)]*\)", "]", line)[:500]  # without the addresses of links
                cloned = next(iter(_CLONE.findall(line)), "" if "git clone" in line else cloned)
                found = [*_PIN.findall(line), *((cloned, x) for x in _CHECKOUT.findall(line))]
                for name, version in found:
                    pins = self._pins.setdefault(_canonical(name), {})
                    pins.setdefault(version, Pin(version, file.relative_to(root)))
        listed = "\n".join(map(text_of, _files(root, *_REQUIREMENTS[:2])))
        # A line with an address or an option does not mean the package on PyPI.
        names = re.findall(r"(?m)^([A-Za-z][\w-]*) *(?:[=<>~!;#\[].*)?$", listed, re.ASCII)
        self._listed = set(map(_canonical, names))

    def of(self, distribution: str) -> list[Pin]:
        return list(self._pins.get(_canonical(distribution), {}).values())

    def lists(self, distribution: str) -> bool:
        """Whether a requirements file asks for it by name."""
        return _canonical(distribution) in self._listed
