"""Writes small projects, laid out as the real ones are."""

import sys
from importlib.machinery import PathFinder

import pytest

from support import undo_every_replacement

_OPENMMLAB = "mmcv", "mmdet", "mmdet3d", "mmseg", "mmengine", "spconv", "pcdet", "projects"
TRAIN = {"tools/train.py": "import mmdet3d"}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.fixture
def no_openmmlab(monkeypatch, tmp_path):
    """Only the copies that a test writes are found, whatever the stack has installed."""
    undo_every_replacement()
    for name in [each for each in sys.modules if each.partition(".")[0] in _OPENMMLAB]:
        monkeypatch.delitem(sys.modules, name)
    find = PathFinder.find_spec

    def find_in_the_test(name, path=None, target=None):
        if name in _OPENMMLAB:
            path = [each for each in sys.path if each.startswith(str(tmp_path))]
        return find(name, path, target)

    monkeypatch.setattr(PathFinder, "find_spec", find_in_the_test)


def install(site, package, version, source="", distribution=None):
    """Writes a package as pip would leave it."""
    name = distribution or package
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    files = {
        f"{package}/__init__.py": source,
        f"{package}/version.py": f"__version__ = {version!r}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}",
    }
    write(
        site, {**files, f"{info}/RECORD": "".join(f"{x},,\n" for x in [*files, f"{info}/RECORD"])}
    )
