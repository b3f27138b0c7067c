"""What `mmvoxel setup` plans for a project, from its files alone."""

import pytest

from mmvoxel.errors import InputError
from mmvoxel.other_packages import is_within
from mmvoxel.standins.checkout import Checkout
from mmvoxel.standins.needs import installing, openmmlab
from mmvoxel.standins.needs.libraries import LIBRARIES
from mmvoxel.standins.needs.plan import Needs
from project_files import install, no_openmmlab, write  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_openmmlab")
TRAIN = {"tools/train.py": "import mmdet3d\nfrom mmcv.runner import init_dist"}
OLD = "mmdet3d==0.17.1 mmcv==1.4.0 mmdet==2.14.0 mmsegmentation==0.14.1"
NEWER = "mmdet3d==1.0.0rc6 mmcv==1.6.0 mmdet==2.28.2 mmsegmentation==0.30.0"
CLONE = "git clone https://github.com/open-mmlab/mmdetection3d.git\ncd mmdetection3d\n"


def asserting(**bounds):
    return "".join(
        f"{name}_minimum_version = '{low}'\n{name}_maximum_version = '{high}'\n"
        for name, (low, high) in bounds.items()
    )


@pytest.fixture
def site(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setattr(installing, "distributions_of", lambda package: {})
    return tmp_path / "site-packages"


@pytest.fixture
def plan(tmp_path, site):
    def make(files):
        checkout = Checkout(write(tmp_path / "project", files))
        with checkout.on_the_path():
            needs = Needs(checkout)
            return needs.steps(), list(needs.obstacles())

    return make


def releases(steps):
    return " ".join(each.requirement for each in steps if each.module in openmmlab.DEFAULTS)


@pytest.mark.parametrize(
    "files, expected",
    [
        ({}, NEWER),
        ({"docs/install.md": f"{CLONE}git checkout -f v0.17.1 # only this"}, OLD),
        ({"README.md": "Install [MMDetection3D](https://a.b/v1.4.0)(v0.17.1)."}, OLD),
        ({"README.md": "pip install mmcv-full==1.4.0 -f https://a.b/torch1.9.0/"}, OLD),
        ({"requirements.txt": "mmcv-full=1.4.0=pypi_0\nmmdet3d=0.17.1=pypi_0"}, OLD),
        ({"README.md": "We use mmdet 2.20.0 and mmcv 1.4.0."}, OLD.replace("2.14", "2.20")),
        ({"README.md": "mmdet3d 0.17.1", "doc/en/setup.md": "mmdet3d == 1.0.0"}, NEWER),
        ({"requirements.txt": "mmdet3d==1.0.0rc6", "docker/Dockerfile": OLD}, NEWER),
        ({"docs/changelog.md": OLD, "requirements.txt": "mmcv>=1.3.8\nmmcv==0.6.2"}, NEWER),
        ({"README.md": f"{CLONE}git clone https://a.b/c\ngit checkout v0.17.1"}, NEWER),
        (
            {"tools/train.py": "import mmdet", "README.md": "mmcv_full==1.7.1"},
            "mmcv==1.7.1 mmdet==2.28.2",
        ),
        (
            {"tools/train.py": "import mmengine, mmdet3d"},
            "mmdet3d==1.4.0 mmcv-lite==2.1.0 mmdet==3.3.0",
        ),
        (
            {
                "fork/mmdet3d/__init__.py": asserting(
                    mmcv=("1.2.4", "1.3"), mmdet=("2.5.0", "3.0.0")
                ),
                "README.md": NEWER,
            },
            "mmcv==1.2.4 mmdet==2.10.0",
        ),
    ],
)
def test_the_versions_follow_the_project(plan, files, expected):
    assert releases(plan({**TRAIN, **files})[0]) == expected


@pytest.mark.parametrize(
    "installed, expected, is_required",
    [
        (OLD, "", False),
        (OLD.replace("0.17.1", "0.17.3").replace("2.14.0", "2.17.0"), "", False),
        (OLD.replace("1.4.0", "1.3.9"), "mmcv==1.4.0", False),  # it may do, but is older
        (NEWER, OLD, True),  # whose boxes turn the other way
        ("mmcv==2.2.0", OLD, True),
    ],
)
def test_what_is_installed_is_kept_if_it_suits(plan, site, installed, expected, is_required):
    for distribution, version in (each.split("==") for each in installed.split()):
        source = ""
        if distribution == "mmdet3d":
            mmcv = ("1.3.8", "1.4.0") if version < "1" else ("1.5.2", "1.7.0")
            source = asserting(mmcv=mmcv, mmdet=("2.14.0", "3.0.0"), mmseg=("0.14.1", "1.0.0"))
        elif version in ("2.28.2", "0.30.0"):
            source = asserting(mmcv=("1.4.8", "1.8.0"))
        install(site, distribution.replace("mentation", ""), version, source, distribution)
    steps = [x for x in plan({**TRAIN, "README.md": OLD})[0] if x.module in openmmlab.DEFAULTS]
    assert releases(steps) == expected and all(x.is_required == is_required for x in steps)


def test_a_copy_that_nothing_suits_is_refused(plan):
    with pytest.raises(InputError, match=r"fit together here: mmdet3d .*needs mmcv>=0.1,<=0.2"):
        plan({**TRAIN, "mmdet3d/__init__.py": asserting(mmcv=("0.1", "0.2"))})


def test_each_default_is_a_release_that_can_run():
    for name, versions in openmmlab.DEFAULTS.items():
        assert all(list(openmmlab._from_the_index(name, each, "")) for each in versions)
    needed = {name.partition("<")[0] for each in LIBRARIES.values() for name in each.needs.split()}
    assert needed <= LIBRARIES.keys()


@pytest.mark.parametrize(
    "version, bounds, expected",
    [
        ("1.4.0", ">=1.3.8,<=1.4", True),
        ("1.4.1", "<=1.4", False),
        ("1.3.17", ">=1.3.8", True),
        ("1.0.0rc6", "mmdet3d>=1.0.0rc4,<1", True),
        ("1.0.0rc1", ">1.0.0rc1", False),
        ("2.14.1+cu130", ">=2.14.1", True),
    ],
)
def test_bounds(version, bounds, expected):
    assert is_within(version, bounds) == expected


def test_the_imports_of_scripts_plugins_and_converters_are_planned(plan):
    plugin = """
import casadi, detectron2, ipdb, flash_attn, spconv, apex, helper, listed_one, unheard_of, torch_x
from never_used import name
from . import own_ext
try:
    import tensorrt
except ImportError:
    pass
def score():
    import similaritymeasures, carla
    own_ext.call()
"""
    files = {
        "tools/train.py": "import mmcv",
        "tools/create_data.py": "import easydict, waymo_open_dataset",
        "tools/draw.py": "import thop",
        "tools/misc/helper.py": "",
        "configs/a.py": "plugin_dir = 'projects/plugin/'",
        "projects/plugin/__init__.py": "from .model import score",
        "projects/plugin/model.py": plugin + "import pytorch_lightning, fvcore.nn",
        "requirements.txt": "listed-one==0.1\ntorch_x\nunused\npytorch-lightning==1.2.5",
    }
    steps, obstacles = plan(files)
    planned = {each.requirement: each.is_required for each in steps}
    required = {"casadi", "listed_one", "pytorch-lightning==1.2.5", "torchmetrics<1", "yacs"}
    assert all(planned[each] for each in required)
    assert not (planned["similaritymeasures"] or planned["easydict"])
    others = {each.module for each in steps} - LIBRARIES.keys()
    assert others == {"listed_one"} and "thop" not in planned
    assert [each.split()[2] for each in obstacles] == ["torch_x,", "unheard_of,"]


def test_no_file_is_run_and_no_text_becomes_an_option(command, site, tmp_path, monkeypatch):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    names = "setup", "pip", "configs/a", "mmdet3d/__init__", "mmdet3d/version", "spconv/__init__"
    requirements = """
--index-url https://example.invalid/simple
-e git+https://example.invalid/mmcv#egg=mmcv
-r /etc/passwd
foreign @ https://example.invalid/foreign.whl
mmcv-full==1.4.0 --extra-index-url=https://example.invalid
mmdet==2.14.0;--target=/
"""
    files = {
        **{f"{name}.py": trap for name in names},
        "configs/b.py": f"plugin_dir = 'mmdet3d/'\nsize = {trap}",
        "tools/train.py": f"{trap}import mmdet, mmdet3d, spconv, foreign",
        "requirements.txt": requirements,
    }
    monkeypatch.chdir(write(tmp_path / "project", files))
    monkeypatch.setattr(installing, "refusals", lambda steps: iter(()))
    calls = []
    monkeypatch.setattr(installing, "_pip", lambda folder, *words, **_: calls.append(words))
    status, said = command("setup", "--dry-run")
    assert status == 1 and "PROBLEM: tools/train.py imports foreign" in said and not calls
    assert "mmcv==1.4.0" in said and "requirements.txt names it" in said
    assert command("setup")[1].startswith(said.partition("PROBLEM")[0])
    assert {"mmcv==1.4.0", "mmdet==2.14.0"} <= set(calls[0])
    assert not any(x in str(calls) for x in ("example", "foreign", "passwd", "target"))
    assert not (tmp_path / "ran").exists()


def test_a_folder_with_no_such_project_is_refused(command, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"tools/train.py": "import casadi"}))
    status, said = command("setup")
    assert status == 1 and "holds no project that imports mmcv" in said
