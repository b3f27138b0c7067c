"""Extensions are found wherever a project keeps them, and known by their functions."""

import importlib
import importlib.util
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType

import pytest
import torch

import mmvoxel
from forks import make_fork
from mmvoxel.errors import MissingOpError
from mmvoxel.standins import replacement
from mmvoxel.standins.compiled import Extension
from mmvoxel.standins.extension_finder import extensions_imported_by
from mmvoxel.standins.extensions import shims_for
from mmvoxel.standins.repairs.cpp_extension import compile_on_first_use

_ONE_INTERVAL = torch.tensor([3]).int(), torch.zeros(1).int()
ONE_CELL = torch.ones(3, 2), torch.zeros(3, 4).int(), *_ONE_INTERVAL, 1, 1, 1, 1
WITH_FALLBACK = "try:\n    {}\nexcept ImportError:\n    run = lambda: 'fallback'\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes the files of a package, and imports its `main` with a target in force."""

    def load(main, **files):
        for name, text in {"far/__init__.py": "", "far/main.py": main, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        importlib.invalidate_caches()
        return importlib.import_module("far.main")

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(replacement, "_swaps", {})
    with mmvoxel.replace_ops("torch_scatter"):
        yield load
    for name in [each for each in sys.modules if each.partition(".")[0] == "far"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "statement, function",
    [
        ("from . import splat_cuda", "splat_cuda.bev_pool_forward"),
        ("from far import splat as pooling", "pooling.bev_pool_forward"),
        ("import far.ops_ext as native", "native.bev_pool_forward"),
        ("import SplatKernels as SK", "SK.bev_pool_forward"),
        ("from ._C import (\n    bev_pool_forward as pool,  # sums\n)", "pool"),
        (WITH_FALLBACK.format("from . import splat_cuda"), "splat_cuda.bev_pool_forward"),
    ],
)
def test_a_copy_is_known_by_its_functions(project, tmp_path, statement, function):
    main = project(f"{statement}\ndef run(*x): return {function}(*x)")
    assert main.run(*ONE_CELL).flatten().tolist() == [3, 3]
    (found,) = extensions_imported_by([tmp_path / "far/main.py"], tmp_path)
    assert "bev_pool_forward" in shims_for(found)[0].functions


@pytest.mark.parametrize(
    "statement, function",
    [
        ("from .decorator_ext import decorate", "decorate"),
        ("from .decorator_cuda import _decorate", "_decorate"),
        ("from . import some_ext", "some_ext.forward"),
        ("from .boxes_cuda import nms_gpu", "nms_gpu"),  # two projects' boxes differ
        ("from . import bev_pool_ext", "bev_pool_ext.median"),  # a known name, and nothing more
        ("from . import _ext", "_ext.nms"),  # not mmcv's
        ("import Declared", "Declared.render"),
        ("try:\n    import lone_cuda\nexcept ImportError:\n    raise", "lone_cuda.render"),
    ],
)
def test_what_we_lack_imports_and_fails_by_name(project, tmp_path, statement, function):
    setup = {"far/ops/setup.py": "setup(ext_modules=[CUDAExtension(\n    'Declared', [])])"}
    main = project(f"{statement}\ndef run(): {function}()", **setup)
    with pytest.raises(MissingOpError, match=function.rpartition(".")[2] + " of .* not compiled"):
        main.run()
    (found,) = extensions_imported_by([tmp_path / "far/main.py"], tmp_path)
    assert not shims_for(found)


def test_a_folder_is_not_taken_for_a_part_of_an_absent_package(project, tmp_path):
    with pytest.raises(ModuleNotFoundError, match="'absent_library'"):
        project("from absent_library.data import transforms", **{"data/notes.txt": ""})
    assert not Extension("absent_library.data", tmp_path).is_built


@pytest.mark.parametrize("statement", ["from .fast_cuda import run", "from .fast import run"])
def test_a_projects_own_fallback_is_kept(project, statement):
    files = {"far/fast.py": "from .fast_cuda import run"}
    assert project(WITH_FALLBACK.format(statement), **files).run() == "fallback"


@pytest.mark.parametrize(
    "text",
    [
        "import some_library\nsome_library.forward()",
        "from . import has_cuda\nif has_cuda: pass",
        "import chamfer\nchamfer.of_another_library()",
    ],
)
def test_other_missing_names_stay_missing(project, tmp_path, text):
    with pytest.raises(ImportError):
        project(text)
    assert not extensions_imported_by([tmp_path / "far/main.py"], tmp_path)
    assert not importlib.util.find_spec("chamfer")


def test_a_build_that_does_not_load_is_replaced(project):
    stale = {f"far/{x}{EXTENSION_SUFFIXES[0]}": "" for x in ("bev_pool_ext", "odd_cuda")}
    text = "from .bev_pool_ext import bev_pool_forward\nfrom .odd_cuda import render"
    main = project(text, **stale)
    assert main.bev_pool_forward(*ONE_CELL).flatten().tolist() == [3, 3]
    with pytest.raises(MissingOpError, match=r"render of far\.odd_cuda"):
        main.render()


@pytest.mark.parametrize("order, cell", [("xyz", [0, 1, 2]), ("zyx", [2, 1, 0]), ("xyz", None)])
def test_a_voxel_op_elsewhere_needs_its_source_to_tell_its_order(project, tmp_path, order, cell):
    make_fork(tmp_path, order, built=False, with_source=bool(cell), package="far.voxel")
    text = "from .voxel import Voxelization"
    if cell:
        assert project(text).Voxelization()(torch.tensor([[0.5, 1.5, 2.5]])) == [cell]
    else:
        with pytest.raises(ImportError, match="voxel_layer"):
            project(text)


def test_undoing_takes_a_found_extension_away(project):
    project("from .splat_cuda import bev_pool_forward")
    replacement._in_force[-1].undo()
    with pytest.raises(ImportError):
        importlib.import_module("far.splat_cuda")


@pytest.fixture
def compiler(project, tmp_path, monkeypatch):
    """Takes the place of torch's `load`. It records its builds, and fails on `broken.cpp`."""
    module = ModuleType("far.compiler")
    module.builds = []

    def load(name, sources, **options):
        module.builds.append(name)
        if "broken" in (tmp_path / sources[0]).read_text():
            raise OSError("CUDA_HOME environment variable is not set")
        return type(name, (), {"render": lambda: "compiled"})

    module.load = load
    compile_on_first_use.function(module)
    monkeypatch.setitem(sys.modules, "far.compiler", module)
    monkeypatch.chdir(tmp_path)
    return module


COMPILING = "from .compiler import load; native = load('native', sources=['native.cpp'])"


def test_compiling_on_import_waits_for_the_first_use(project, compiler):
    main = project(COMPILING, **{"native.cpp": 'm.def("render", &render);'})
    assert not compiler.builds
    assert [main.native.render(), main.native.render()] == ["compiled"] * 2
    assert compiler.builds == ["native"]


def test_what_does_not_compile_fails_by_name_with_the_cause(project, compiler):
    main = project(COMPILING, **{"native.cpp": "broken"})
    with pytest.raises(MissingOpError, match=r"render of native did not compile.*CUDA_HOME"):
        main.native.render()


def test_what_we_have_is_not_compiled(project, compiler):
    main = project(COMPILING, **{"native.cpp": 'm.def("bev_pool_forward", &f);'})
    assert main.native.bev_pool_forward(*ONE_CELL).flatten().tolist() == [3, 3]
    assert not compiler.builds


def test_a_failed_build_reaches_the_projects_fallback(project, compiler):
    text = WITH_FALLBACK.format(COMPILING).replace("ImportError", "Exception")
    assert project(text, **{"native.cpp": "broken"}).run() == "fallback"


def test_ops_that_register_with_torch_are_compiled_at_once(project, compiler):
    project(COMPILING, **{"native.cpp": "TORCH_LIBRARY(native, m) {}"})
    assert compiler.builds == ["native"]
