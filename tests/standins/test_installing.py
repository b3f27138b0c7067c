"""`mmvoxel setup` with the real pip, in a new environment, from a folder of releases."""

import os
import shutil
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata

import pytest

from mmvoxel.errors import MissingPackageError
from mmvoxel.standins.needs import installing
from mmvoxel.standins.needs.libraries import LIBRARIES, Library
from mmvoxel.standins.needs.plan import Step
from project_files import install, write

pytestmark = pytest.mark.any_stack
MMCV = Step("mmcv", LIBRARIES["mmcv"], "==1.4.0", "", True)


def source_release(folder, name, version, files=()):
    sources = {
        "PKG-INFO": f"Name: {name}\nVersion: {version}\nRequires-Dist: absent",
        "setup.py": "raise SystemExit('setup.py ran')",
        f"{name}.egg-info/top_level.txt": f"{name}\ntests",
        f"{name}/__init__.py": "",
        "tests/__init__.py": "",
    }
    return write(folder / f"{name}-{version}", {**sources, **dict(files)})


@pytest.fixture
def site(tmp_path, monkeypatch):
    """It has mmcv-lite and this stack's pip and torch. Its index has mmcv 1.4.0."""
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "stack.pth").write_text(sysconfig.get_path("purelib"))
    install(site, "mmcv", "2.2.0", distribution="mmcv-lite")
    source = source_release(tmp_path, "mmcv", "1.4.0", {"mmcv/ops/a,b.cu": "kernel"})
    shutil.make_archive(str(tmp_path / "index" / source.name), "gztar", tmp_path, source.name)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "env/bin/python"))
    monkeypatch.chdir(write(tmp_path / "project", {"pip.py": "raise SystemExit('not pip')"}))
    settings = dict(CONFIG_FILE=os.devnull, NO_INDEX="1", FIND_LINKS=tmp_path / "index")
    for name, value in settings.items():
        monkeypatch.setenv(f"PIP_{name}", str(value))
    return site


@pytest.mark.slow
def test_a_source_release_replaces_another_distribution_and_its_setup_is_not_run(site):
    installing.install([MMCV])
    assert {x.name for x in site.iterdir()} == {"mmcv", "mmcv-1.4.0.dist-info", "stack.pth"}
    assert (site / "mmcv/ops/a,b.cu").read_text() == "kernel"
    assert not (site / "mmcv/version.py").exists()


@pytest.mark.slow
def test_a_package_that_wants_another_torch_fails_and_nothing_is_removed(site, tmp_path, capfd):
    for name, requirement in [("torch", ""), ("picky", "Requires-Dist: torch==1.0")]:
        with zipfile.ZipFile(tmp_path / f"index/{name}-1.0-py3-none-any.whl", "w") as wheel:
            headers = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{requirement}"
            wheel.writestr(f"{name}-1.0.dist-info/METADATA", headers)
            wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0")
            wheel.writestr(f"{name}-1.0.dist-info/RECORD", "")
    with pytest.raises(MissingPackageError, match="`pip install` failed"):
        installing.install([MMCV, Step("picky", Library("picky"), "", "", True)])
    assert "(constraint) torch==" in capfd.readouterr().out
    assert {x.name for x in site.iterdir()} == {"mmcv", "mmcv_lite-2.2.0.dist-info", "stack.pth"}


@pytest.mark.parametrize("torch, is_refused", [("2.13.0+cpu", True), ("2.14.1", False)])
def test_pypis_torchvision_is_not_put_beside_another_indexs_torch(monkeypatch, torch, is_refused):
    monkeypatch.setattr(metadata, "version", lambda distribution: torch)
    steps = [Step("torchvision", LIBRARIES["torchvision"], "", "", True)]
    assert any("from the index" in each for each in installing.refusals(steps)) == is_refused
