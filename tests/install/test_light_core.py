"""The ops need only torch and numpy, help needs neither, and a missing extra is named."""

import ast
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import mmvoxel
from mmvoxel.cli.main import COMMANDS
from mmvoxel.errors import MissingPackageError
from mmvoxel.extras import EXTRAS, SEPARATE_PACKAGES
from support import ROOT, python

pytestmark = pytest.mark.any_stack
CORE = {"errors", "_native", "checks", "settings", "ops", "voxel_layer", "sparse", "layers"}
OPTIONAL = [*(name for names in EXTRAS.values() for name in names), *SEPARATE_PACKAGES]
# As pip writes it.
CONSOLE_SCRIPT = "import sys\nfrom mmvoxel.cli.main import main\nsys.exit(main())"
SCRIPT = """
import numpy, torch_scatter, mmvoxel
numpy.ones((3, 4), "float32").tofile("scan.bin")
print("read", mmvoxel.read_points("scan.bin", load_dim=4, dtype="float32").shape)
"""


def without(packages, folder, *words, **options):
    """Runs Python in the folder, as if those packages were not installed."""
    hiding = f"import sys\nsys.modules.update(dict.fromkeys({packages}))"
    (folder / "sitecustomize.py").write_text(hiding)
    return python(*words, paths=[folder], cwd=folder, **options)


def test_the_package_requires_only_torch_and_numpy():
    (listed,) = re.findall(r"(?m)^dependencies = (.*)", (ROOT / "pyproject.toml").read_text())
    assert [re.match(r"\w+", each)[0] for each in ast.literal_eval(listed)] == ["numpy", "torch"]


@pytest.mark.parametrize("start", [["-c", "import program"], ["-m", "program"]])
def test_importing_loads_the_core_alone_and_registers_the_ops(start, tmp_path):
    (tmp_path / "program").mkdir()
    (tmp_path / "program/__main__.py").touch()
    (tmp_path / "program/__init__.py").write_text(
        "import sys, mmvoxel, torch\ntorch.ops.mmvoxel.convolve\nprint(*sys.modules)"
    )
    loaded = without(OPTIONAL, tmp_path, *start).split()
    assert {name.split(".")[1] for name in loaded if name.startswith("mmvoxel.")} == CORE


def test_type_checkers_and_dir_see_each_name_that_comes_on_first_use():
    tree = ast.parse(Path(mmvoxel.__file__).read_text())
    imports = [x for x in ast.walk(tree) if isinstance(x, ast.ImportFrom) and x.level and x.module]
    assert {each.name: x.module for x in imports for each in x.names} == mmvoxel._DEFINED_IN
    assert set(mmvoxel.__all__) <= set(dir(mmvoxel)) and mmvoxel.predict.MapPredictor
    assert all(hasattr(mmvoxel, name) for name in dir(mmvoxel)) and not hasattr(mmvoxel, "absent")


@pytest.mark.parametrize("start", [["-m", "mmvoxel"], ["bin/mmvoxel"]], ids=["module", "script"])
def test_help_needs_neither_torch_nor_numpy(start, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mmvoxel").write_text(CONSOLE_SCRIPT)
    for name in ("", *COMMANDS, "create-data custom"):
        said = without(["torch", "numpy", *OPTIONAL], tmp_path, *start, *name.split(), "--help")
        assert said.startswith(f"usage: mmvoxel {name}")


def test_the_listed_names_need_no_extra_and_predict_names_its_own(tmp_path):
    program = "import inspect, mmvoxel; print(inspect.getmembers(mmvoxel)); import mmvoxel.predict"
    *before, last_line = without(OPTIONAL, tmp_path, "-uc", program, succeeds=False).splitlines()
    assert "MapTRv2" in before[0]
    assert re.search(r"MissingPackageError: .*pip install 'mmvoxel\[maps\]'", last_line)


@pytest.mark.slow
def test_run_doctor_and_bin_files_need_no_extra(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    for words, expected in {
        "run --replace torch_scatter script.py": "read (3, 4)",
        "doctor": "passed on cpu",
        "inspect scan.bin --load-dim 4 --dtype float32": "scan.bin: 1 sample",
    }.items():
        assert expected in without(OPTIONAL, tmp_path, "-m", "mmvoxel", *words.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    "words, extra", [("inspect scan.csv", "tables"), ("create-data simulated --out data", "maps")]
)
def test_a_command_names_its_extra_in_one_line(words, extra, tmp_path):
    (tmp_path / "scan.csv").write_text("1,2,3")
    said = without(OPTIONAL, tmp_path, "-m", "mmvoxel", *words.split(), succeeds=False)
    assert re.fullmatch(rf"error: .*; run: pip install 'mmvoxel\[{extra}\]'\n", said)


@pytest.mark.parametrize(
    "suffix, package, extra",
    [(".csv", "bs4", "tables"), (".csv", "pyarrow", "tables"), (".las", "laspy", "formats")],
)
def test_a_function_names_its_extra(suffix, package, extra, tmp_path, monkeypatch):
    np.savetxt(tmp_path / f"scan{suffix}", np.eye(3))
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(MissingPackageError, match=rf"{package}.*pip install 'mmvoxel\[{extra}\]'"):
        mmvoxel.read_points(tmp_path / f"scan{suffix}")
