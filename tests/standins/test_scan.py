import pytest

from mmvoxel.standins.checkout import Checkout
from mmvoxel.standins.package_swap import Package
from mmvoxel.standins.scan.missing import all_packages, missing_names
from project_files import no_openmmlab, write  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_openmmlab")
SPCONV = "import spconv.pytorch as sp\n"
SETUP = {"ops/setup.py": "CUDAExtension('sorter', ['sort.cu'])"}
MMCV = {
    "site/mmcv/__init__.py": "",
    "site/mmcv/ops/__init__.py": "",
    "site/mmcv/ops/two.py": """
ext_module = ext_loader.load_ext('_ext', ['nms', 'warp'])
def nms(x): return ext_module.nms(x)
class WarpFunction:
    def forward(x): return ext_module.warp(x)
warp = WarpFunction.apply
class Warp:
    def forward(x): return warp(x)
""",
}


def scan(root, files, packages=None):
    checkout = Checkout(write(root, files))
    with checkout.on_the_path():
        return {each.name for each in missing_names(checkout, packages or all_packages())}


@pytest.mark.parametrize(
    "source, missing",
    [
        (f"{SPCONV}sp.SubMConv3d(1, 2, 3, bias=False); sp.ConvAlgo.Native", ""),
        (f"{SPCONV}def f(): return sp.hash.HashTable()", "spconv.pytorch.hash"),
        (f"{SPCONV}sp.ConvAlgo.Fastest", "spconv.pytorch.ConvAlgo.Fastest"),
        (f"{SPCONV}sp.SubMConv3d(1, 2, 3, tiles=4)", "spconv.pytorch.SubMConv3d(tiles=)"),
        (f"{SPCONV}table = sp.tables\ntable.Stack()", "spconv.pytorch.tables.Stack"),
        (f"{SPCONV}register(sp.SubMConv4d)", ""),
        (f"{SPCONV}sp.SubMConv4d(1, 2, 3)", "spconv.pytorch.SubMConv4d"),
        (f"{SPCONV}class Mine(sp.SubMConv4d): pass", "spconv.pytorch.SubMConv4d"),
        (
            f"{SPCONV}x.masks, x.pair_mask_fwd_splits",
            "spconv.pytorch.core.IndiceData.pair_mask_fwd_splits",
        ),
        (f"{SPCONV}def f(self): self.pair_mask_fwd_splits = x.pair_mask_fwd_splits", ""),
        ("from torch_scatter import scatter_max, unheard_of as x", "torch_scatter.unheard_of"),
        (
            "try: from spconv import A as x\nexcept: from spconv import ToDense as x\nx()",
            "",
        ),
        ("from own.libraries import sp\nsp.Gone()", "spconv.pytorch.Gone"),
        ("import sorter as s\ns.sort(x)", "sorter.sort"),
        ("try: import sorter\nexcept ImportError: sorter = None\nsorter.sort(x)", ""),
        ("try: import sorter\nexcept ImportError:\n if x: raise\nsorter.sort(x)", "sorter.sort"),
        ("from own import iou3d_nms_cuda as c\nc.nms_gpu(x); c.soft(x)", "own.iou3d_nms_cuda.soft"),
        ("from own import python_ext\npython_ext.sort(x)", ""),
        ("from torch import sorter\nsorter.sort(x)", ""),
        ("print 'Python 2'", ""),
    ],
)
def test_what_is_missing(tmp_path, source, missing):
    own = {"own/libraries.py": SPCONV, "own/python_ext.py": "", **SETUP}
    assert scan(tmp_path, {"train.py": source, **own}) == set(missing.split())


def test_an_op_of_mmcv_lacks_the_compiled_functions_that_it_reaches(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write(tmp_path, MMCV) / "site")
    source = "from mmcv.ops import nms, Warp\nnms(x)"
    assert not scan(tmp_path / "project", {"train.py": source})
    assert scan(tmp_path / "project", {"train.py": f"{source}; Warp()"}) == {"mmcv._ext.warp"}


def test_a_name_that_one_version_has_is_not_missing(tmp_path):
    versions = [Package("grids", {"grids": {name: abs}}) for name in ("old", "new")]
    source = "from grids import old, new, newer"
    assert scan(tmp_path, {"train.py": source}, versions) == {"grids.newer"}


def test_a_copy_of_a_library_may_import_its_own_files(tmp_path):
    source = "import torch_scatter.version, torch_scatter.gone"
    files = {"lib/torch_scatter/__init__.py": source, "lib/torch_scatter/version.py": ""}
    assert scan(tmp_path, files) == {"torch_scatter.gone"}


def test_the_command_gives_the_places_and_runs_nothing(command, tmp_path):
    write(tmp_path, {"train.py": f"open({str(tmp_path / 'ran')!r}, 'w')\n{SPCONV}sp.Gone()"})
    status, said = command("scan", tmp_path)
    assert status == 1 and "spconv.pytorch.Gone  in train.py:3\n" in said
    assert not (tmp_path / "ran").exists()
    write(tmp_path, {"train.py": SPCONV})
    assert command("scan", tmp_path)[0] == 0
    status, said = command("scan", tmp_path / "nowhere")
    assert status != 0 and "is no project's folder" in said


@pytest.mark.any_stack
@pytest.mark.slow
def test_doctor_counts_only_a_missing_import_as_a_problem(command, tmp_path, monkeypatch):
    source = f"{SPCONV}from spconv.pytorch import Gone\ndef f(): return Gone(), sp.Later()"
    monkeypatch.chdir(write(tmp_path, {"tools/train.py": source}))
    status, said = command("doctor")
    assert status == 1 and "1 problem found" in said and "spconv.pytorch.Later; to see" in said
    assert "PROBLEM: tools/train.py imports spconv.pytorch.Gone, which mmvoxel's stand-in" in said
