import ctypes
import re
from types import SimpleNamespace

import pytest
import torch

from build_native import CSRC
from mmvoxel._native import abi, launch, loader
from support import run

HEADER = re.sub(r"/\*.*?\*/", "", (CSRC / "voxel_layer.h").read_text(), flags=re.DOTALL)


def test_python_has_the_structs_of_the_header():
    declared = {
        name: [
            (field, 8 * int(length or 1), "double" in line)
            for line in body.split(";")
            for field, length in re.findall(r"(\w+)(?:\[(\d)\])?\s*(?:,|$)", line)
        ]
        for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", HEADER, re.DOTALL)
    }
    bound = {
        struct.__name__: [
            (field, ctypes.sizeof(kind), "double" in kind.__name__)
            for field, kind in struct._fields_
        ]
        for struct in vars(abi).values()
        if hasattr(struct, "_fields_")
    }
    assert bound == declared


def test_python_has_the_enums_of_the_header():
    enums = {
        name: [word.lower() for word in re.findall(r"MMV_(\w+)", body)]
        for name, body in re.findall(r"enum mmv_(\w+) \{(.*?)\}", HEADER, re.DOTALL)
    }
    dtypes = {str(dtype)[len("torch.") :]: code for dtype, code in abi.DTYPES.items()}
    for name, codes in (("dtype", dtypes), ("simd", abi.SIMD), ("reduce", abi.REDUCTIONS)):
        assert codes == {word: code for code, word in enumerate(enums[name])}
    for name in ("status", "features", "window_kind", "overlap"):
        assert [getattr(abi, word.upper()) for word in enums[name]] == list(range(len(enums[name])))


def test_only_the_c_entry_points_are_exported():
    symbols = [
        line.split()[-1] for line in run("nm", "-D", "--defined-only", loader.PATH).splitlines()
    ]
    assert "mmv_voxelize_plan" in symbols
    assert [symbol for symbol in symbols if not symbol.startswith("mmv_")] == []


def test_a_missing_broken_or_stale_library_names_the_cause_and_the_mend(tmp_path, monkeypatch):
    path = tmp_path / "libvoxel_layer.so"
    with pytest.raises(ImportError, match=r"is not built.*run: python .*build_native\.py"):
        loader.open_library(path)
    path.write_bytes(b"not a library")
    with pytest.raises(ImportError, match=r"cannot be loaded.*run: python"):
        loader.open_library(path)
    monkeypatch.setattr(abi, "VERSION", 999)
    with pytest.raises(ImportError, match=r"is stale.*not 999.*run: python"):
        loader.open_library(loader.PATH)


@pytest.mark.parametrize(
    "cause, remedy",
    [
        ("CUDA error: no kernel image is available", "TORCH_CUDA_ARCH_LIST"),
        ("CUDA error: CUDA driver version is insufficient", "Update the driver"),
    ],
)
def test_a_cuda_failure_comes_with_its_remedy(cause, remedy):
    assert re.match(f"{cause}.*{remedy}", loader.explain_failure(cause))


def test_a_gpu_or_a_driver_too_old_for_cuda_13_is_sent_to_an_older_toolkit(monkeypatch):
    built = SimpleNamespace(mmv_cuda_version=lambda: 13000, mmv_cuda_architectures=lambda: b"sm_80")
    monkeypatch.setattr(loader, "library", lambda: built)
    for_v100, for_t4 = (loader.explain_failure("no kernel image", gpu) for gpu in [(7, 0), (7, 5)])
    assert "older toolkit, such as CUDA 12" in for_v100 and "ARCH_LIST" not in for_v100
    assert "older toolkit" not in for_t4 and "ARCH_LIST" in for_t4
    assert "needs driver 580" in loader.explain_failure("driver version is insufficient")


def test_a_cuda_call_without_cuda_says_how_to_get_it(cuda_kernels_on_host):
    launcher = launch.Launcher(torch.device("cpu"))
    launcher.context.device = 0
    with pytest.raises(RuntimeError, match=r"built without CUDA.*Put nvcc on PATH"):
        launcher.run("mmv_dynamic_voxelize", abi.DynamicVoxelizeArgs())
