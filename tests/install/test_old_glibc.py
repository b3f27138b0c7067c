"""On the oldest Linux that the wheel is for, every package that it needs has a wheel too."""

import platform
import re
import sys

import pytest

from mmvoxel.extras import install_command
from support import ROOT, run

pytestmark = pytest.mark.any_stack


@pytest.mark.slow
@pytest.mark.needs("uv")
def test_the_core_and_each_extra_resolve_to_wheels(tmp_path):
    """It reads only the index. uv does so for any platform and Python, which pip cannot."""
    from uv import find_uv_bin

    (tmp_path / "limits.txt").write_text("numpy<2")
    target = "--python-platform=x86_64-manylinux2014", "--python-version=3.11", "--no-build"
    words = (
        "pip",
        "compile",
        ROOT / "pyproject.toml",
        "--python",
        sys.executable,
        "--all-extras",
        *target,
    )
    for limits in ([], ["--constraint", tmp_path / "limits.txt"]):
        found = run(find_uv_bin(), *words, *limits, "--cache-dir", tmp_path / "cache")
        assert {"torch", "pyarrow", "onnxruntime"} <= set(re.findall(r"(?m)^([\w-]+)==", found))


@pytest.mark.parametrize(
    "glibc, module, expected",
    [
        ("2.17", "pyarrow", "pip install --prefer-binary 'mmvoxel[tables]'"),
        ("2.26", "onnx", "pip install --prefer-binary 'mmvoxel[export]' 'numpy<2'"),
        ("2.27", "onnx", "pip install --prefer-binary 'mmvoxel[export]'"),
        ("2.28", "onnx", "pip install 'mmvoxel[export]'"),
    ],
)
def test_the_command_for_a_missing_extra_suits_the_system(glibc, module, expected, monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
    assert install_command(ModuleNotFoundError(name=module)) == expected
