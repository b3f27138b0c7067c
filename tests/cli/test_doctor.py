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
from support import python, undo_every_replacement


def test_the_build_passes_and_an_mmdet3d_without_ops_gets_the_remedy(command):
    undo_every_replacement()  # an earlier test's predictor may have stood in for mmcv's ops
    status, said = command("doctor")
    assert "passed on cpu" in said and f"numpy {np.__version__}" in said
    if is_installed("mmdet3d") and not importlib.util.find_spec("mmcv._ext"):
        assert status == 1 and "PROBLEM: mmcv._ext is not built, so mmdet3d's models" in said
        assert "mmvoxel run --replace mmcv tools/train.py CONFIG" in said
    else:
        assert status == 0 and said.endswith("No problem found.\n")


def test_a_wrong_convolution_fails_the_self_test(command, monkeypatch):
    convolve = apply_map.convolve
    monkeypatch.setattr(apply_map, "convolve", lambda *given: convolve(*given).roll(1, 0))
    status, said = command("doctor")
    assert status == 1 and "PROBLEM: wrong results on cpu" in said


def test_a_missing_library_comes_with_its_mend(command, monkeypatch, tmp_path):
    monkeypatch.setattr(loader, "library", lambda: loader.open_library(tmp_path / "none.so"))
    status, said = command("doctor")
    assert status == 1 and "is not built" in said and "run: mmvoxel build" in said


def test_a_sparse_library_that_is_absent_or_broken_gets_its_target(command, monkeypatch, tmp_path):
    undo_every_replacement()
    (tmp_path / "torchsparse.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    status, said = command("doctor")
    assert status == 1 and "PROBLEM: torchsparse is installed, but does not import" in said
    assert "`run` repairs numpy>=1.20: Restores `np.long`" in said
    assert (
        "--replace torchsparse tools/" in said and "MinkowskiEngine (--replace minkowski)" in said
    )


@pytest.mark.skipif(is_installed("mmdet3d"), reason="needs a stack without mmdet3d")
@pytest.mark.slow
def test_an_unbuilt_maptr_checkout_gets_a_command_that_works(tmp_path):
    (tmp_path / "mmdetection3d").mkdir()
    make_fork(tmp_path / "mmdetection3d", "xyz", built=False)
    add_other_ops(tmp_path / "mmdetection3d")
    said = python("-m", "mmvoxel", "doctor", cwd=tmp_path, succeeds=False)
    assert "voxel_layer is not built; xyz order" in said
    assert "replaces: voxel_layer (voxelization), bev_pool_ext (bev_pool), Geometric" in said
    assert "needs it built: decorator_ext\n" in said
    paths, flags = re.search(r"PYTHONPATH=(\S+) mmvoxel (.*) CONFIG", said).groups()
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/train.py").write_text("import mmdet3d.ops.others, GeometricKernelAttention")
    python("-m", "mmvoxel", *flags.split(), paths=paths.split(":"), cwd=tmp_path)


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
    said = python("-m", "mmvoxel", "doctor", paths=[tmp_path], succeeds=False)
    assert f"onedl-mmcv {version}," in said and "mmcv-lite" not in said
    is_known = version == "2.3.6"
    assert ("but runs on it once the target 'mmcv'" in said) == is_known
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
