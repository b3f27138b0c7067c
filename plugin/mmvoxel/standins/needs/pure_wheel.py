"""A build backend for pip, which packs a source release's files into a wheel and runs none of them.

The setup.py of mmcv 1.x needs pkg_resources and a Python before 3.13, and mmdet3d's compiles its
ops. pip runs a copy of this file in a process of its own, so it imports nothing of mmvoxel's.
"""

from __future__ import annotations

import base64
import hashlib
import re
import sys
import zipfile
from email.parser import HeaderParser
from pathlib import Path
from typing import Iterator

__legacy__ = sys.modules[__name__]  # what pip asks for, if a release names no backend
_WHEEL = "Wheel-Version: 1.0\nGenerator: mmvoxel\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def _package_files() -> Iterator[tuple[str, bytes]]:
    """With the sources of its ops, which show their axis order."""
    listing = min(Path().rglob("*.egg-info/top_level.txt"), key=lambda path: len(path.parts))
    root = listing.parents[1]
    for package in sorted(set(listing.read_text().split()) - {"tests", "tools", "configs"}):
        for file in sorted((root / package).rglob("*")):
            if file.is_file():
                yield file.relative_to(root).as_posix(), file.read_bytes()


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    headers = HeaderParser().parsestr(Path("PKG-INFO").read_text(errors="replace"))
    name, version = headers["Name"], headers["Version"]
    stem = f"{re.sub(r'[-_.]+', '_', name)}-{version}"
    info, wheel = f"{stem}.dist-info", f"{stem}-py3-none-any.whl"
    files = dict(_package_files())
    files[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode()
    )
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    record = [f"{info}/RECORD,,"]
    with zipfile.ZipFile(Path(wheel_directory, wheel), "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            record.append(f'"{path}",sha256={digest.decode()},{len(content)}')
        archive.writestr(f"{info}/RECORD", "\n".join(record))
    return wheel
