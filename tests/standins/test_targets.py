"""`mmvoxel run` chooses its targets by a project's source, and runs none of it to do so."""

import sys

import pytest

from forks import PROJECT, make_fork
from mmvoxel.errors import InputError, MissingPackageError
from mmvoxel.standins.checkout import Checkout
from mmvoxel.standins.targets import choose_targets, read_command
from project_files import TRAIN, no_openmmlab, write  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_openmmlab")
MMDET3D = {"mmcv/__init__.py": "1 / 0", "mmdet3d/__init__.py": "import mmcv; 1 / 0", **TRAIN}
TS = "torchsparse==1.4"
OPTIONAL = "try:\n    import torchsparse\nexcept ImportError:\n    pass\n"


@pytest.fixture
def targets(tmp_path, monkeypatch):
    def choose(files, command="tools/train.py", folder=".", **options):
        monkeypatch.chdir(write(tmp_path, files) / folder)
        checkout = Checkout.find()
        with checkout.on_the_path():
            return list(choose_targets(*read_command(checkout, command.split(), False), **options))

    return choose


@pytest.mark.parametrize("folder", [".", "any_name"])
@pytest.mark.parametrize(
    "order, imports, target",
    [
        ("zyx", "", "mmdet3d0"),
        ("xyz", "", "bevfusion"),
        ("xyz", ", GeometricKernelAttention", "maptr"),
    ],
)
def test_a_fork_is_known_by_its_kernel(targets, tmp_path, folder, order, imports, target):
    (tmp_path / folder).mkdir(exist_ok=True)
    make_fork(tmp_path / folder, order, built=False)
    assert targets({"tools/train.py": f"import mmdet3d{imports}"}) == [target]


def test_an_old_fork_gets_a_package_that_it_only_tries(targets, tmp_path):
    make_fork(tmp_path, "zyx", built=False)
    assert targets({**TRAIN, "mmdet3d/ops/__init__.py": OPTIONAL}) == ["mmdet3d0", TS]


def test_a_fork_of_unknown_order_is_refused(targets, tmp_path):
    make_fork(tmp_path, "xyz", built=False, with_source=False)
    with pytest.raises(InputError, match=r"order is unknown.*--replace: .*maptr \(xyz\)"):
        targets(TRAIN)


def test_a_library_that_is_not_installed_is_refused_with_the_remedy(targets):
    with pytest.raises(MissingPackageError, match=r"imports mmdet3d, .*run: mmvoxel setup"):
        targets(TRAIN)


@pytest.mark.parametrize(
    "source, more",
    [
        ("import torchsparse.nn", [TS]),
        (OPTIONAL, []),
        (OPTIONAL.replace("pass", "raise ImportError('install it')"), [TS]),
        (OPTIONAL.replace("pass", "import torchsparse.older"), [TS]),
        (OPTIONAL.replace("torchsparse", "mmdet3d.unused"), []),
        ("def later():\n    import torchsparse", []),
        ("if False:\n    import torchsparse", []),
        ("from . import unused", ["minkowski"]),
        ("print 'not Python 3'", []),
    ],
)
def test_a_package_is_a_target_if_the_project_cannot_start_without_it(targets, source, more):
    files = {"mmdet3d/models/__init__.py": "from ..layer import x", "mmdet3d/layer.py": source}
    files["mmdet3d/unused.py"] = "import MinkowskiEngine"
    assert targets({**MMDET3D, **files}) == ["mmcv", *more]


def test_a_package_that_works_is_left_alone_unless_it_needs_a_gpu(targets, monkeypatch):
    for name in ("torchsparse", "flash_attn"):
        monkeypatch.setitem(sys.modules, name, sys)
    files = {**MMDET3D, "tools/train.py": "import mmdet3d, torchsparse, flash_attn"}
    assert targets(files) == ["mmcv"]
    assert targets(files, on_cpu=True) == ["mmcv", "flash_attn"]


def test_a_lone_script_gets_what_it_imports_at_all(targets):
    assert targets(
        {"a.py": OPTIONAL, "requirements.txt": TS, "other.py": "import MinkowskiEngine"}, "a.py"
    ) == [TS]
    assert targets({"a.py": "import numpy"}, "a.py") == []


def test_a_project_with_ops_is_found_from_its_tools_folder(targets):
    files = {"pcdet/__init__.py": "", "pcdet/ops/a.py": "", "tools/train.py": "import pcdet"}
    assert targets(files, "train.py", folder="tools") == ["spconv"]


@pytest.mark.parametrize(
    "config, more",
    [
        ("model = dict(type='VoxelNet')", []),
        ("_base_ = ['../base.py', 'a.py']", ["minkowski"]),
        (
            "model = {'sparseconv_backend': 'torchsparse', 'size': open('ran', 'w')}",
            [TS],
        ),
        ("plugin_dir = 'projects/plugin/'", [TS]),
        ("custom_imports = dict(imports='projects.plugin')", [TS]),
        ("custom_imports = dict(imports=['projects.BEVFusion.bevfusion'])", ["bevfusion"]),
    ],
)
@pytest.mark.parametrize("command", ["tools/train.py --config=configs/a.py", "scripts/all.sh"])
def test_the_config_adds_its_targets(targets, tmp_path, config, more, command):
    make_fork(tmp_path, "xyz", built=False, package=PROJECT)
    (tmp_path / "projects/__init__.py").unlink()
    files = {
        "configs/a.py": config,
        "base.py": "model = dict(backbone=dict(type='MinkResNet'))",
        "projects/plugin/__init__.py": "import torchsparse",
        "requirements.txt": TS,
        "scripts/all.sh": "# not base.py\nbash ./tools/dist_train.sh configs/a.py 8",
        "tools/dist_train.sh": 'python $(dirname "$0")/train.py $1',
    }
    assert targets({**MMDET3D, **files}, command) == ["mmcv", *more]
    assert not (tmp_path / "ran").exists()
