"""The wheel in $MMVOXEL_DIST, installed where there is no compiler and no checkout."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import mmvoxel
from support import ROOT, python, run
from training_runs import HOST

DIST = os.environ.get("MMVOXEL_DIST")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.only_on("maptr", "lite"),
    pytest.mark.skipif(not DIST, reason="needs a wheel: run `make wheel test-wheel`"),
]
LIBRARY = "mmvoxel/_native/libvoxel_layer.so"
DEMO = {
    "mmengine": '_base_ = ["mmvoxel::mmengine/maptrv2_lidar_demo_maptr_head.py"]',
    "mmcv1": """
_base_ = [
    "mmvoxel::_base_/models/maptrv2_lidar_small.py",
    "mmvoxel::_base_/datasets/simulated.py",
    "mmvoxel::_base_/runners/mmcv1.py",
]
runner = dict(max_epochs=2)
log_config = dict(hooks=[dict(type="TextLoggerHook")])
""",
}
ON_A_GPU = """
import torch
from mmvoxel._native.launch import Call
call = Call("max_pool", torch.device("cpu"), inputs=torch.ones(1, 1), table=torch.zeros(1, 1).int())
call.launcher.context.device = 0
call.result("outputs")
"""


class Installed:
    def __init__(self, folder):
        self.site, self.empty = folder / "site", folder / "empty"
        self.empty.mkdir()
        (self.wheel,) = Path(DIST).glob("*.whl")
        self.python("-m", "pip", "install", "--no-deps", "--target", self.site, self.wheel)

    def python(self, *words, succeeds=True, **variables):
        variables = {"PYTHONPATH": self.site, "PATH": self.empty, **variables}
        return python(*words, cwd=self.empty, env=variables, succeeds=succeeds)

    def mmvoxel(self, words, **options):
        return self.python(self.site / "bin/mmvoxel", *words.split(), **options)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("wheel"))


@pytest.mark.any_stack
def test_it_is_this_version_and_needs_only_an_old_glibc(installed):
    assert re.match(
        f"mmvoxel-{mmvoxel.__version__}-py3-none-.*manylinux_2_17", installed.wheel.name
    )
    assert Path(DIST, f"mmvoxel-{mmvoxel.__version__}.tar.gz").is_file()
    dynamic = run("readelf", "--dynamic", "--version-info", installed.site / LIBRARY)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", dynamic))) <= 17
    assert not re.search("RPATH|RUNPATH|libstdc|libcud", dynamic)
    shipped, listed = (
        sorted(x.relative_to(root) for x in root.rglob("*.py"))
        for root in (installed.site / "mmvoxel/configs", ROOT / "configs")
    )
    assert shipped == listed


def test_it_passes_doctor_and_goes_from_data_to_predictions(installed):
    no_mmdet = "import sys; sys.modules.update(mmdet=None, mmdet3d=None)"
    said = installed.python("-c", f"{no_mmdet}; import mmvoxel.cli.main as m; m.main()", "doctor")
    assert str(installed.site / LIBRARY) in said
    assert re.search(r"12\.9, for sm_60.* compute_", said)
    (installed.empty / "mine.py").write_text(DEMO[HOST])
    installed.mmvoxel("create-data simulated --out data/simulated --train 2 --val 1")
    installed.mmvoxel("train mine.py")
    model = "mine.py work_dirs/mine/epoch_2.pth"
    assert "\nmAP: 0." in installed.mmvoxel(f"test {model}")
    installed.mmvoxel(f"predict {model} data/simulated/points/val_000000.npy")
    assert (installed.empty / "predictions/val_000000.png").is_file()


@pytest.mark.any_stack
def test_its_example_builds_against_it_and_runs_a_stored_branch(installed, tmp_path):
    variables = {"PYTHONPATH": installed.site, "PATH": f"{installed.site}/bin:{os.environ['PATH']}"}
    example = installed.mmvoxel("where example").strip()
    run("cmake", "-S", example, "-B", tmp_path, env=variables)
    run("cmake", "--build", tmp_path)
    assert str(installed.site / LIBRARY) in run("ldd", tmp_path / "bev_map")
    stored = np.load(ROOT / "tests/released/branch-1.npz")
    for name in ("branch", "points"):
        stored[name].tofile(tmp_path / name)
    run(tmp_path / "bev_map", tmp_path / "branch", tmp_path / "points", tmp_path / "map")
    np.testing.assert_allclose(np.fromfile(tmp_path / "map", "f4"), stored["bev"].flat, atol=1e-5)


@pytest.mark.only_on("maptr")
def test_its_ops_give_their_references(installed):
    paths = " ".join(str(x) for x in (installed.site, ROOT, ROOT / "scripts", ROOT / "tests"))
    chosen = "(reference or derivatives or real or mmcv) and not (shuffled or cuda or odd)"
    options = "-q", "-p", "no:cacheprovider", "-o", f"pythonpath={paths}", "-k", chosen
    assert " passed" in installed.python("-m", "pytest", ROOT / "tests/ops", *options)


@pytest.mark.any_stack
@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="needs a GPU driver to be absent")
def test_without_a_driver_that_fits_the_remedy_works_with_no_checkout(tmp_path):
    installed = Installed(tmp_path)
    said = installed.python("-c", ON_A_GPU, succeeds=False)
    assert re.search("needs driver 525 .* such as CUDA 11; then, run: mmvoxel build", said)
    before = (installed.site / LIBRARY).read_bytes()
    assert "no C++ compiler" in installed.mmvoxel("build", succeeds=False)
    assert (installed.site / LIBRARY).read_bytes() == before
    installed.mmvoxel("build", PATH=os.environ["PATH"], MMVOXEL_CUDA=0)
    said = installed.mmvoxel("doctor")
    assert "passed on cpu" in said and "built without CUDA" in said
