"""What nvcc makes of the kernels, and what CuTe says of their instructions."""

import importlib.metadata
import os
import re
import runpy
from pathlib import Path

import pytest

import build_native
import native_builds
from mmvoxel._native import loader
from support import ROOT, python, run

pytestmark = [
    pytest.mark.any_stack,
    pytest.mark.slow,
    pytest.mark.skipif(not build_native.find_nvcc(), reason="needs nvcc"),
]
MMA_BY_TYPE = {
    "float16": "HMMA.16816.F32 ",
    "bfloat16": "HMMA.16816.F32.BF16",
    "TF32": "HMMA.1688.F32.TF32",
}
MOST_INSTRUCTIONS_FOR_AN_MMA = {
    "float16 forward, 128 x 16": 13,
    "float16 forward, 64 x 64": 5,
    "TF32 forward, 64 x 128": 5.5,
    "float16 weight gradient, 64 x 128": 5,
}


def _installed(package, file):
    try:
        return next(path.locate() for path in importlib.metadata.files(package) if path.match(file))
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"needs {package}")


def _kernels(architecture):
    _installed("nvidia-cuda-cuobjdump", "bin/cuobjdump")
    return runpy.run_path(str(ROOT / "tools/machine_code.py"))["compile_kernels"](architecture)


@pytest.mark.parametrize("architecture", ["7.5", "8.0", "9.0", "12.0"])
def test_convolution_uses_tensor_cores_and_no_stack(architecture):
    kernels, is_turing = _kernels(architecture), architecture == "7.5"
    mmas = {"float16": "HMMA.1688.F32 "} if is_turing else MMA_BY_TYPE
    assert len(kernels) == 34
    for kernel in kernels:
        mma, code = mmas.get(kernel.name.split()[0]), kernel.code
        assert kernel.resources["STACK"] == 0 and not re.search(r"\b(ATOM|RED)[GS]?\b", code)
        assert mma in code if mma else "HMMA" not in code
        assert is_turing or "LDGSTS" in code
        # Code for 8.0 also runs on 8.9, which has less shared memory.
        on = "8.9" if architecture == "8.0" else architecture
        assert kernel.resident_blocks(on) >= (2 if is_turing else 3), kernel.name


def test_the_main_loops_stay_lean():
    _kernels("9.0")
    table = python(ROOT / "tools/machine_code.py", "--blocks", "9.0")
    for name, most in MOST_INSTRUCTIONS_FOR_AN_MMA.items():
        assert 1 < float(re.search(rf"\| {name} \| \d+ \| \d+ \| ([\d.]+)", table)[1]) < most


def test_the_emulated_instructions_follow_cutes_tables():
    cute = _installed("nvidia-cutlass", "include/cute/layout.hpp").parents[1]
    plan = run(build_native.find_nvcc(), "--dryrun", "-c", "none.cu")
    toolkit = re.findall(r'"(?:-I|-isystem" ")([^"]+)"', plan)
    program = native_builds.fragment_check([cute, *dict.fromkeys(toolkit)])
    assert run(program) == "896 of 896 entries agree\n"
    assert run(program, "swapped", succeeds=False) == "448 of 896 entries agree\n"


def test_the_library_compiles_with_cuda_11(tmp_path):
    home = os.environ.get("MMVOXEL_OLD_CUDA")
    if not home:
        pytest.skip("needs MMVOXEL_OLD_CUDA, from scripts/install_old_cuda.sh")
    code = "import sys, pathlib, build_native; build_native.build(pathlib.Path(sys.argv[1]))"
    variables = dict(CUDA_HOME=home, TORCH_CUDA_ARCH_LIST="8.6", MMVOXEL_CUDA=1, CXX=None)
    library = tmp_path / "library.so"
    python("-c", code, library, env=variables, paths=[Path(build_native.__file__).parent])
    assert loader.open_library(library).mmv_cuda_version() // 1000 == 11
