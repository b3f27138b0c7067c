"""Imports point one way, wherever they stand in a file, and only adapters import OpenMMLab."""

import ast
import re
from importlib.util import resolve_name
from os.path import commonprefix

import networkx as nx
import pytest

from support import ROOT

pytestmark = pytest.mark.any_stack
PACKAGE = ROOT / "plugin/mmvoxel"
CORE = ["errors", "_native", "checks", "settings", "ops", "voxel_layer", "sparse", "layers"]
# Small helpers that need only the core. With that, they are all that `standins` may import.
HELPERS = ["other_packages", "safe_pickle"]
# Each may import only those before it.
ORDER = [
    *CORE,
    *HELPERS,
    "standins",
    *("extras", "signals", "progress", "distributed", "io", "data", "diagnostics"),
    *("task", "workflow", "maps", "detection", "train", "export"),
    *("registry", "predict", "__init__", "replace", "cli", "__main__"),
]
PROJECTS = {"mmcv", "mmengine", "mmdet", "mmdet3d", "mmseg", "pcdet", "projects", "spconv"}
MAY_IMPORT_PROJECTS = (
    "other_packages",
    "standins/repairs/",
    "maps/maptr_fusion",
    "detection/",
    "export/detectors",
    "train/registries/",
    "train/runners/",
)


@pytest.fixture(scope="module")
def sources():
    """Each file's syntax tree, by its path without the suffix, as in "io/points/__init__"."""
    files = PACKAGE.rglob("*.py")
    return {x.relative_to(PACKAGE).as_posix()[:-3]: ast.parse(x.read_text()) for x in files}


def _imports(file, tree):
    """Each module that is imported, with the name that is taken from it, or else ""."""
    package = ".".join(["mmvoxel", *file.split("/")[:-1]])
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((each.name, "") for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((module, each.name) for each in node.names)


def _file_of(module, name, sources):
    parts = module.split(".")[1:]
    paths = ("/".join([*parts, *end]) for end in ([name], [name, "__init__"], [], ["__init__"]))
    return next((path for path in paths if path in sources), None)


def faults(sources):
    # An import joins two entries of the deepest folder that holds both of its ends.
    neighbours = nx.DiGraph()
    for file, tree in sources.items():
        for module, name in _imports(file, tree):
            project = module.partition(".")[0]
            if project in PROJECTS and not file.startswith(MAY_IMPORT_PROJECTS):
                yield f"{file} imports {project}, but is no adapter"
            if project != "mmvoxel":
                continue
            target = _file_of(module, name, sources)
            if target is None:
                yield f"{file} imports {module}, which is not there"
                continue
            own, other = file.split("/"), target.split("/")
            if ORDER.index(other[0]) > ORDER.index(own[0]):
                yield f"{file} imports {target}, which comes later"
            if other[0] != own[0] and name not in ORDER and re.match("_[a-zA-Z]", name):
                yield f"{file} imports {name}, which is private"
            depth = len(commonprefix([own, other])) + 1
            neighbours.add_edge("/".join(own[:depth]), "/".join(other[:depth]))
    for group in nx.strongly_connected_components(neighbours):
        if len(group) > 1:
            yield f"a cycle joins {', '.join(sorted(group))}"


def test_the_order_names_all_of_the_package(sources):
    assert {file.partition("/")[0] for file in sources} == set(ORDER)


def test_the_package_keeps_its_order_and_has_no_cycle(sources):
    found = "\n".join(faults(sources))
    assert not found, found


@pytest.mark.parametrize(
    "planted, fault",
    [
        ({"maps/new": "def later():\n    from ..train import config"}, "comes later"),
        ({"standins/new": "from ..io.points import read_points"}, "comes later"),
        ({"layers/new": "from .. import replace_ops"}, "comes later"),
        ({"layers/new": "from ..ops.grid import _hidden"}, "is private"),
        ({"cli/new": "from ..train.moved import config"}, "is not there"),
        ({"train/new": "import mmengine.config"}, "is no adapter"),
        ({"io/a": "from . import b", "io/b": "if TYPE_CHECKING:\n    from .a import A"}, "a, io/b"),
        ({"io/a/x": "from ..b import y", "io/b/y": "", "io/b/z": "from ..a import x"}, "a, io/b"),
    ],
)
def test_a_planted_fault_is_found(planted, fault, sources):
    # Without the other imports, which would make a cycle of most of these.
    files = {**dict.fromkeys(sources, ""), "io/a/__init__": "", "io/b/__init__": "", **planted}
    (found,) = faults({file: ast.parse(text) for file, text in files.items()})
    assert fault in found


def test_only_adapters_and_the_readers_of_configs_name_a_runners_settings():
    settings = "train_cfg|optim_wrapper|default_hooks|_dataloader|lr_config|checkpoint_config"
    # workflow/steps.py has the model's `train_step`, which mmengine hands its optim_wrapper.
    # In detection/model_settings.py, `train_cfg` is the model's.
    allowed = "train/runners/", "train/config.", "train/generations", "train/overrides"
    allowed += ("workflow/steps", "detection/model_settings")
    files = (x for x in PACKAGE.rglob("*.py") if re.search(settings, x.read_text()))
    naming = [each.relative_to(PACKAGE).as_posix() for each in files]
    assert naming and [each for each in naming if not each.startswith(allowed)] == []
