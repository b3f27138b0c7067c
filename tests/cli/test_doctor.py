import importlib.util
import re
import shutil

import numpy as np
import pytest

from forks import add_other_ops, make_fork
from mmvoxel._native import loader
from mmvoxel.diagnostics.installation import code_for
from mmvoxel.other_packages import is_installed, package_folder
from mmvoxel.sparse import apply_map
from project_files import write
from support import python, undo_every_replacement


def test_the_build_passes_and_what_run_mends_is_no_problem(command):
    undo_every_replacement()  # an earlier test's predictor may have stood in for mmcv's ops
    status, said = command("doctor")
    assert "passed on cpu" in said and f"numpy {np.__version__}" in said
    assert status == 0 and said.endswith("No problem found.\n")
    if is_installed("mmcv") and not importlib.util.find_spec("mmcv._ext"):
        assert "mmcv._ext is not built; `run` stands in for it" in said


def test_a_wrong_convolution_fails_the_self_test(command, monkeypatch):
    convolve = apply_map.convolve
    monkeypatch.setattr(apply_map, "convolve", lambda *given: convolve(*given).roll(1, 0))
    status, said = command("doctor")
    assert status == 1 and "PROBLEM: wrong results on cpu" in said


def test_a_missing_library_comes_with_its_mend(command, monkeypatch, tmp_path):
    monkeypatch.setattr(loader, "library", lambda: loader.open_library(tmp_path / "none.so"))
    status, said = command("doctor")
    assert status == 1 and "is not built" in said and "run: mmvoxel build" in said


def test_a_broken_sparse_library_is_named(command, monkeypatch, tmp_path):
    undo_every_replacement()
    (tmp_path / "torchsparse.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    status, said = command("doctor")
    assert status == 0 and "torchsparse is installed, but does not import; `run` stands" in said


@pytest.mark.any_stack
@pytest.mark.slow
def test_an_unbuilt_checkout_has_no_problem_and_gets_a_command_that_works(
    tmp_path, tmp_path_factory
):
    train = "import mmdet3d.ops.others, mmdet3d.ops.voxel, ipdb, flash_attn, a_library\n"
    plugin = {"projects/plugin/__init__.py": "open('ran', 'w'); print('trained')"}
    site = write(tmp_path_factory.mktemp("site"), {"a_library.py": "import ipdb"})
    write(tmp_path, {"tools/train.py": f"{train}import projects.plugin", **plugin})
    (tmp_path / "mmdetection3d").mkdir()
    make_fork(tmp_path / "mmdetection3d", "xyz", built=False)
    add_other_ops(tmp_path / "mmdetection3d")
    said = python("-m", "mmvoxel", "doctor", cwd=tmp_path, paths=[site])
    assert "voxel_layer is not built; xyz order" in said and not (tmp_path / "ran").exists()
    assert "cannot run: bev_pool_ext (bev_pool)\n" in said
    assert "needs it built: decorator_ext\n" in said
    assert "`run` repairs numpy>=1.20: Restores `np.long`" in said
    words = re.search(r"put `mmvoxel (.*?)` in front", said)[1].split()
    assert "trained" in python(
        "-m", "mmvoxel", *words, "tools/train.py", cwd=tmp_path, paths=[site]
    )


@pytest.mark.any_stack
@pytest.mark.parametrize(
    "imports, problem",
    [
        ("import spconv, casadi", "it needs casadi; run: mmvoxel setup"),
        ("import mmdet", "it needs mmcv==1.6.0, mmdet==2.28.2, "),
        *(
            pytest.param(f"import spconv\n{imports}", problem, marks=pytest.mark.slow)
            for imports, problem in [
                ("import unheard_of", "imports unheard_of, which is not installed"),
                ("from numpy import gone\ngone()", "numpy.gone, which will fail with numpy has no"),
            ]
        ),
    ],
)
def test_what_will_stop_a_project_is_a_problem(command, tmp_path, monkeypatch, imports, problem):
    monkeypatch.chdir(write(tmp_path, {"tools/train.py": imports}))
    status, said = command("doctor")
    assert status == 1 and problem in said and "1 problem found" in said
    assert "mmvoxel run" not in said
    status, plan = command("setup", "--dry-run")
    assert ("mmvoxel setup" in said) == (status == 0 and "nothing to install" not in plan)


@pytest.mark.needs("mmdet3d")
@pytest.mark.only_on("lite")
@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.3.6", "2.4.0"])
def test_a_fork_over_another_mmcv_is_named_and_runs_if_it_is_known(tmp_path, version):
    shutil.copytree(package_folder("mmcv"), tmp_path / "mmcv")
    (tmp_path / "mmcv/version.py").write_text(
        f"__all__ = ['__version__']; __version__ = {version!r}"
    )
    (tmp_path / "onedl_mmcv.dist-info").mkdir()
    (tmp_path / "onedl_mmcv.dist-info/METADATA").write_text(f"Name: onedl-mmcv\nVersion: {version}")
    (tmp_path / "use.py").write_text("import mmdet3d.models, mmcv; print('on', mmcv.__version__)")
    is_known = version == "2.3.6"
    said = python("-m", "mmvoxel", "doctor", paths=[tmp_path], succeeds=is_known)
    assert f"onedl-mmcv {version}," in said and "mmcv-lite" not in said
    assert ("needs mmcv>=2.0.0rc4,<2.2.0, and not" in said) != is_known
    words = "-m", "mmvoxel", "run", "--replace", "mmcv", tmp_path / "use.py"
    assert (f"on {version}" in python(*words, paths=[tmp_path], succeeds=is_known)) == is_known


@pytest.mark.parametrize(
    "card, code",
    [
        ((8, 0), "sm_80"),
        ((8, 9), "sm_80"),
        ((12, 0), "compute_80"),
        ((7, 5), None),
        ((8, 7), "compute_80"),
    ],
)
def test_which_code_a_card_takes(card, code):
    assert code_for(["sm_80", "compute_80"], *card) == code
