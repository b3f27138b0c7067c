"""TorchSparse's version comes from the target's name or from the project, or else is refused."""

import importlib
import sys

import pytest

import mmvoxel
from mmvoxel.errors import InputError
from mmvoxel.standins.checkout import Checkout
from mmvoxel.standins.targets import choose_targets, read_command
from project_files import no_openmmlab, write  # noqa: F401
from support import python

pytestmark = pytest.mark.usefixtures("no_openmmlab")
IMPORT = "import torchsparse\n"
ADDRESS = "https://github.com/mit-han-lab/torchsparse"


@pytest.fixture
def targets(tmp_path, monkeypatch):
    def choose(source, files):
        monkeypatch.chdir(write(tmp_path, {"LICENSE": "", "train.py": IMPORT + source, **files}))
        checkout = Checkout.find()
        with checkout.on_the_path():
            return list(choose_targets(*read_command(checkout, ["train.py"], False)))

    return choose


@pytest.mark.parametrize(
    "source, files, version",
    [
        ("", {"README.md": f"pip install git+{ADDRESS}.git@v1.4.0"}, "1.4"),
        ("", {"docs/install.md": f"- [TorchSparse]({ADDRESS}) (v2.0.0)"}, "2.0"),
        ("", {"requirements.txt": "torchsparse==2.1.0+torch20cu117"}, "2.1"),
        ("y._caches = x._caches", {}, "2.1"),
        ("x._caches.cmaps[x.s]", {"README.md": "It once needed torchsparse 1.4."}, "2.1"),
        ("", {"test.py": IMPORT + "F.conv_config.get_default_conv_config()"}, "2.1"),
        ("y.cmaps = x.cmaps; torchsparse.backends.benchmark = True", {}, "2.0"),
        ("y.kmaps = x.kmaps", {"README.md": "torchsparse 1.4, not torchsparse 2.1"}, "1.4"),
        ("F.set_conv_mode(2)", {"unused.py": IMPORT + "y.kmaps = x.kmaps"}, "2.1"),
    ],
)
def test_the_source_and_then_the_instructions_tell_it(targets, source, files, version):
    assert targets(source, files) == [f"torchsparse=={version}"]


@pytest.mark.parametrize(
    "source, files, choices",
    [
        ("", {"README.md": f"git clone {ADDRESS}.git"}, "1.4 2.0 2.1"),
        ("# F.set_conv_mode(2)", {"other.py": "y._caches = x._caches"}, "1.4 2.0 2.1"),
        ("", {"requirements.txt": "torchsparse==1.1.0"}, "1.4 2.0 2.1"),
        ("y.cmaps = x.cmaps", {}, "1.4 2.0"),
        ("import mmdet3d", {"mmdet3d/__init__.py": ""}, "1.4 2.0 2.1"),
    ],
)
def test_if_nothing_tells_it_the_choices_are_named(targets, source, files, choices):
    listed = ", ".join(f"torchsparse=={each}" for each in choices.split())
    with pytest.raises(InputError, match=f"Name one as the target: {listed}$"):
        targets(source, files)


def test_an_optional_import_of_unknown_version_stops_nothing(targets):
    source = "try:\n    import torchsparse, torch_scatter\nexcept ImportError:\n    pass"
    assert targets("", {"train.py": source}) == ["torch_scatter"]


def test_one_version_is_in_force_at_a_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)
    monkeypatch.delitem(sys.modules, "mmdet3d.models.layers.torchsparse", raising=False)
    with pytest.raises(InputError, match="Name one as the target"):
        mmvoxel.replace_ops("torchsparse")
    for version, other in ("2.1", "1.4"), ("1.4", "2.0"), ("2.0", "2.1"):
        with mmvoxel.replace_ops(f"torchsparse=={version}"), mmvoxel.replace_ops("torchsparse"):
            assert importlib.import_module("torchsparse").__version__ == f"{version}.0"
            with pytest.raises(InputError, match=f"=={version} is already replaced"):
                mmvoxel.replace_ops(f"torchsparse=={other}")


@pytest.mark.slow
@pytest.mark.any_stack
@pytest.mark.parametrize(
    "command, first_line",
    [
        ("-m mmvoxel run --replace torchsparse a.py", ""),
        ("a.py", "import mmvoxel.replace.torchsparse"),
    ],
)
def test_the_bare_name_reads_the_project(tmp_path, monkeypatch, command, first_line):
    source = f"{first_line}\n{IMPORT}assert torchsparse.__version__ == '2.0.0'"
    monkeypatch.chdir(write(tmp_path, {"requirements.txt": "torchsparse==2.0.0", "a.py": source}))
    python(*command.split())
