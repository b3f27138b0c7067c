import pytest

from forks import make_fork
from mmvoxel._native import loader
from mmvoxel.cli.doctor import code_for
from support import python


def test_a_sound_install_passes(command):
    status, said = command("doctor")
    assert status == 0 and "passed on cpu" in said and said.endswith("No problem found.\n")


def test_a_missing_library_comes_with_its_mend(command, monkeypatch, tmp_path):
    monkeypatch.setattr(loader, "library", lambda: loader.open_library(tmp_path / "none.so"))
    status, said = command("doctor")
    assert status == 1 and "is not built" in said and "build_native.py" in said


def test_a_forks_order_and_its_other_unbuilt_extensions(tmp_path):
    make_fork(tmp_path, "xyz", built=False)
    (tmp_path / "mmdet3d/ops/ball_query.py").write_text("from . import ball_query_ext")
    said = python("-m", "mmvoxel", "doctor", paths=[tmp_path], succeeds=False)
    assert "voxel_layer is not built; xyz order" in said and "--replace maptr|bevfusion" in said
    assert "not replaced by mmvoxel: ball_query_ext" in said


@pytest.mark.parametrize(
    "card, code", [((8, 0), "sm_80"), ((8, 9), "sm_80"), ((12, 0), "compute_80"), ((7, 5), None)]
)
def test_which_code_a_card_takes(card, code):
    assert code_for(["sm_80", "compute_80"], *card) == code
