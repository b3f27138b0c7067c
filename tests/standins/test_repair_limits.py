"""Repairs leave alone the code that does not need them."""

import builtins
import importlib
import pickle
import sys

import numpy as np
import pytest
import shapely.ops
import shapely.strtree
import torch
from shapely.geometry import MultiLineString, MultiPolygon, Point, base, box

from mmvoxel._native.operator import HAS_TORCH_LIBRARY
from mmvoxel.errors import MissingPackageError
from mmvoxel.standins.no_gpu import on_the_cpu
from mmvoxel.standins.repairs import imports
from mmvoxel.standins.repairs import shapely as shapely_repairs
from mmvoxel.standins.repairs import torch as torch_repairs

BOXES = [box(x, 0, x + 1, 1) for x in (0, 5, 6.5, 9)]
AREA = box(4, 0, 7, 1)
IS_SHAPELY_2 = shapely_repairs.query_for_geometries.is_needed()
shapely_2 = pytest.mark.skipif(not IS_SHAPELY_2, reason="needs Shapely 2")


@pytest.fixture
def tree(monkeypatch):
    """On Shapely 1.8 nothing is repaired, so that the same tests show what it gives."""
    if IS_SHAPELY_2:
        for name in ("query", "nearest"):
            monkeypatch.setattr(shapely.STRtree, name, getattr(shapely.STRtree, name))
        shapely_repairs.query_for_geometries.function(shapely.strtree)
    return shapely.strtree.STRtree(BOXES)


def test_a_loop_over_a_query_gets_the_same_geometries(tree):
    assert [id(each) for each in tree.query(AREA)] == [id(BOXES[1]), id(BOXES[2])]


def test_a_query_is_followed_through_a_variable(tree):
    found = tree.query(AREA)
    assert [AREA.contains(each) for each in found] == [True, False]


def test_the_nearest_is_a_geometry(tree):
    assert tree.nearest(Point(20, 0)).bounds[0] == 9


@shapely_2
def test_code_for_shapely_2_gets_indices(tree):
    assert [BOXES[row].bounds[0] for row in tree.query(AREA)] == [5, 6.5]
    assert tree.geometries.take(tree.query(AREA)).tolist() == BOXES[1:3]
    assert tree.query(AREA).size == 2 and tree.nearest(Point(20, 0)) == 3
    assert tree.query([AREA]).tolist() == [[0, 0], [1, 2]]
    assert tree.query(AREA, predicate="contains").tolist() == [1]


@pytest.fixture
def multi():
    if IS_SHAPELY_2:
        shapely_repairs.iterate_over_parts.function(base)
    yield MultiPolygon(BOXES)
    for name in ("__iter__", "__getitem__", "__len__") if IS_SHAPELY_2 else ():
        delattr(base.BaseMultipartGeometry, name)


def test_a_multi_geometry_is_a_sequence(multi):
    assert list(multi) == BOXES and len(multi) == 4 and multi[-1] == BOXES[-1]
    assert multi[1:3].area == 2


@shapely_2
def test_shapely_numpy_and_mmvoxel_still_see_one_geometry(multi):
    assert np.array([multi, multi]).shape == (2,)
    assert shapely.area(multi) == 4 and shapely.area([multi, multi]).tolist() == [4, 4]
    assert multi.intersection(AREA).area == 1.5 and pickle.loads(pickle.dumps(multi)) == multi
    assert shapely.ops.unary_union(multi).area == shapely.ops.unary_union([multi, multi]).area == 4
    lines = MultiLineString([[(0, 0), (1, 0)], [(1, 0), (2, 0)]])
    assert shapely.ops.linemerge(lines).geom_type == "LineString"
    with pytest.raises(TypeError, match="geoms"):
        eval("list(multi)", {"__name__": "mmvoxel.maps", "multi": multi})


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports a file of this text, beside a few others."""
    (tmp_path / "viewer.py").write_text("import detectron2")
    (tmp_path / "broken.py").write_text("import never_made")
    (tmp_path / "exports").mkdir()
    (tmp_path / "exports/__init__.py").write_text("from never_made import name")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(builtins, "__import__", builtins.__import__)
    imports.defer_absent_imports.function(builtins)

    def run(text):
        (tmp_path / "project.py").write_text(text)
        importlib.invalidate_caches()
        return importlib.import_module("project")

    yield run
    for name in ("project", "viewer"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "use", ["Boxes()", "Mine()", "T.Resize(1)", "bool(T)", "T.VERSION >= (1, 7)", "list(T.ALL)"]
)
def test_what_is_only_imported_fails_by_name_when_it_is_used(imported, use):
    project = imported(
        "from typing import List, Optional\n"
        "import detectron2.data.transforms as T\n"
        "from detectron2.structures import Boxes\n"
        "from never_made.lib import added_by_an_editor\n"
        "class Mine(Boxes): pass\n"
        "def fits(x: Optional[List[Boxes]]): return isinstance(x, Boxes)\n"
    )
    assert not project.fits([]) and "detectron2" not in sys.modules
    with pytest.raises(MissingPackageError, match=r"detectron2\.\S+ is used.*No module named"):
        eval(use, vars(project))


@pytest.mark.parametrize(
    "text",
    [
        "import never_made",
        "from never_made import name\nname",
        "from never_made import name\n__all__ = ['name']",
        "from never_made import *",
        "from broken import name",
        "import exports",
        "def debug():\n    import detectron2\ndebug()",
    ],
)
def test_an_import_that_is_needed_fails_at_once(imported, text):
    with pytest.raises(ModuleNotFoundError):
        imported(text)


@pytest.mark.parametrize(
    "step", ["import detectron2", "import viewer", "importlib.import_module('viewer')"]
)
def test_a_project_that_can_do_without_is_told(imported, step):
    text = f"import importlib\ntry:\n    {step}\nexcept ImportError:\n    is_absent = True"
    assert imported(text).is_absent


def test_on_the_cpu_only_an_assert_finds_a_gpu():
    x = torch.ones(1)
    with on_the_cpu():
        assert x.is_cuda and torch.cuda.is_available()
        assert not x.is_cuda
        branches = [x.is_cuda, torch.cuda.is_available()]
        with torch.cuda.device(x.device), torch.cuda.device(0):
            assert branches == [False, False]


def test_on_the_cpu_a_check_that_would_raise_finds_a_gpu():
    x, is_compiled = torch.ones(1), False
    with on_the_cpu():
        if not x.is_cuda:
            raise NotImplementedError
        if not (torch.cuda.is_available() and x.is_cuda):
            raise NotImplementedError
        if x.is_cuda and not is_compiled:
            raise ImportError
        if not x.is_cuda:
            x = x + 1
    assert x == 2


def test_indices_on_a_gpu_select_on_either_device(gpu, monkeypatch):
    if not HAS_TORCH_LIBRARY:
        pytest.skip("needs torch 2.4")
    x, rows = torch.arange(6.0).view(3, 2), torch.tensor([2, 0], device="cuda")
    with pytest.raises(RuntimeError, match="indices should be"):
        x[rows]
    with monkeypatch.context() as patches:
        patches.setattr(torch.cuda, "is_available", lambda: True)
        torch_repairs.index_across_devices.function(torch)
    try:
        assert not x[rows].is_cuda and x[rows].tolist() == [[4, 5], [0, 1]]
        assert x[:, rows > 0].tolist() == [[0], [2], [4]]
        weights = x.cuda().requires_grad_()
        weights[rows].sum().backward()
        assert weights[rows].is_cuda and weights.grad[:, 0].tolist() == [1, 0, 1]
    finally:
        torch_repairs._libraries.pop()._destroy()
