"""Imports point one way, and only hosts/ imports a host."""

import ast
import re
from importlib.util import resolve_name

import pytest

from support import ROOT

pytestmark = pytest.mark.any_stack
PACKAGE = ROOT / "plugin/mmvoxel"
# Each may import those before it.
ORDER = """
errors progress _native checks settings ops voxel_layer sparse layers io data diagnostics maps
engine hosts registry predict __init__ replace cli __main__
""".split()  # noqa: SIM905
HOSTS = {"mmcv", "mmengine", "mmdet", "mmdet3d", "mmseg", "projects", "spconv"}


def _imported_names(text, package):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{each.name}" for each in node.names)


def faults(file, text):
    """The imports that this file of the package may not make."""
    *folders, name = file[: -len(".py")].split("/")
    own = (*folders, name)[0]
    for imported in _imported_names(text, ".".join(["mmvoxel", *folders])):
        top, *rest = imported.split(".")
        if top in HOSTS and own != "hosts":
            yield imported
        elif top == "mmvoxel":
            other = rest[0] if rest and rest[0] in ORDER else "__init__"
            is_private = other != own and any(each.startswith("_") for each in rest[1:])
            if is_private or ORDER.index(other) > ORDER.index(own):
                yield imported


def test_the_package_keeps_its_order():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    found = [
        (file, each) for file, path in files.items() for each in faults(file, path.read_text())
    ]
    assert len(files) > 50 and found == []


def test_the_engine_names_no_setting_of_a_runner():
    settings = "train_cfg|optim_wrapper|default_hooks|_dataloader|lr_config|checkpoint_config"
    naming = {x.parent.name for x in PACKAGE.rglob("*.py") if re.search(settings, x.read_text())}
    assert {"mmcv1", "mmengine"} <= naming and "engine" not in naming


@pytest.mark.parametrize(
    "file, text",
    [
        ("maps/model.py", "def later():\n    from ..engine import distributed"),
        ("io/points/raw.py", "from ...data.index import Sweep"),
        ("layers/building.py", "from .. import replace_ops"),
        ("layers/building.py", "from ..ops._grid import VoxelGrid"),
        ("engine/config.py", "import mmengine.config"),
    ],
)
def test_a_wrong_import_is_found(file, text):
    assert len(list(faults(file, text))) == 1
