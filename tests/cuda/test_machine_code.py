"""What nvcc makes of the kernels, and what CuTe says of their instructions."""

import importlib.metadata
import os
import re
from pathlib import Path

import pytest

import build_native
import native_builds
from mmvoxel._native import loader
from support import python, run

pytestmark = [
    pytest.mark.any_stack,
    pytest.mark.slow,
    pytest.mark.skipif(not build_native.find_nvcc(), reason="needs nvcc"),
]
MMA_BY_TYPE = {
    "4Half": "HMMA.16816.F32 ",
    "8BFloat16": "HMMA.16816.F32.BF16",
    "f": "HMMA.1688.F32.TF32",
}


def _installed(package, file):
    try:
        return next(path.locate() for path in importlib.metadata.files(package) if path.match(file))
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"needs {package}")


@pytest.mark.parametrize("architecture", ["8.0", "9.0", "12.0"])
def test_convolution_uses_tensor_cores_and_no_stack(architecture, monkeypatch):
    dump = _installed("nvidia-cuda-cuobjdump", "bin/cuobjdump")
    paths = {"NVDISASM_PATH": _installed("nvidia-cuda-nvdisasm", "bin/nvdisasm").parent}
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", architecture)
    command, _ = build_native.cuda_command(build_native.find_nvcc())
    jobs = [(command, source) for source in build_native.CSRC.glob("convolution/*.cu")]
    build_native.compile_and_link(jobs, [], None)  # for 8.0, `make` has built them
    assert len(jobs) == 2
    for built in map(build_native.object_of, jobs):
        resources, listing = run(dump, "-res-usage", built), run(dump, "-sass", built, env=paths)
        assert set(re.findall(r"STACK:(\d+)", resources)) == {"0"}
        # The mangled name has Variant<element, uses tensor cores, tile>.
        kernels = re.findall(
            r"Function : \S*run_block\S*?VariantI(?:NS_)?(\w+?)E?Lb([01])(.*?)\.{10}", listing, re.S
        )
        assert sorted(uses for _, uses, _ in kernels) == ["0"] * 5 + ["1"] * 12
        for element, uses, code in kernels:
            assert "LDGSTS" in code and not re.search(r"\b(ATOM|RED)[GS]?\b", code)
            assert MMA_BY_TYPE[element] in code if uses == "1" else "HMMA" not in code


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
    variables = dict(CUDA_HOME=home, TORCH_CUDA_ARCH_LIST="6.1 8.6", MMVOXEL_CUDA=1, CXX=None)
    library = tmp_path / "library.so"
    python("-c", code, library, env=variables, paths=[Path(build_native.__file__).parent])
    assert loader.open_library(library).mmv_cuda_version() // 1000 == 11
