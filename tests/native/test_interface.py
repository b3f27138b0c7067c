import collections
import ctypes
import re
from types import SimpleNamespace

import pytest
import torch

from build_native import CSRC, cxx
from mmvoxel._native import abi, launch, loader
from support import run


def test_the_compiler_lays_out_each_struct_and_constant_as_python_does(tmp_path):
    facts = {f"MMV_{name}": x for name, x in vars(abi).items() if name.isupper() and type(x) is int}
    del facts["MMV_VERSION"]
    for struct in abi.STRUCTS.values():
        facts[f"sizeof({struct.__name__})"] = ctypes.sizeof(struct)
        for field, kind in struct._fields_:
            member = f"decltype({struct.__name__}::{field})"
            facts[f"offsetof({struct.__name__}, {field})"] = getattr(struct, field).offset
            is_double = f"std::is_floating_point_v<std::remove_extent_t<{member}>>"
            facts[is_double] = int("double" in kind.__name__)
    checks = "".join(f"static_assert(({fact}) == {value});\n" for fact, value in facts.items())
    (tmp_path / "facts.cpp").write_text(f"#include <cstddef>\n#include <type_traits>\n{checks}")
    run(*cxx(), "-std=c++17", "-fsyntax-only", "-include", abi.HEADER, tmp_path / "facts.cpp")
    assert len(facts) > 300 and len(abi.STRUCTS) == abi.HEADER.read_text().count("typedef struct")


def test_only_the_c_entry_points_are_exported():
    symbols = [
        line.split()[-1] for line in run("nm", "-D", "--defined-only", loader.PATH).splitlines()
    ]
    assert "mmv_voxelize_plan" in symbols
    assert [symbol for symbol in symbols if not symbol.startswith("mmv_")] == []


def test_a_missing_broken_or_stale_library_names_the_cause_and_the_mend(tmp_path, monkeypatch):
    path = tmp_path / "libvoxel_layer.so"
    with pytest.raises(ImportError, match=r"is not built.*run: mmvoxel build"):
        loader.open_library(path)
    path.write_bytes(b"not a library")
    with pytest.raises(ImportError, match=r"cannot be loaded.*run: mmvoxel build"):
        loader.open_library(path)
    monkeypatch.setattr(abi, "VERSION", 999)
    with pytest.raises(ImportError, match=r"is stale.*voxel_layer\.h.*run: mmvoxel build"):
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
    call = launch.Call("dynamic_voxelize", torch.device("cpu"))
    call.launcher.context.device = 0
    with pytest.raises(RuntimeError, match=r"built without CUDA.*Put nvcc on PATH"):
        call.run()


def test_no_two_files_define_a_struct_of_one_name():
    """The linker would keep one of the two kernels, and say nothing."""
    shared = CSRC.glob("*/*.*")  # the files in cpu/ have a namespace of their own
    names = collections.Counter(
        name for x in shared for name in {*re.findall(r"^struct (\w+) [:{]", x.read_text(), re.M)}
    )
    assert len(names) > 99 and not [name for name, count in names.items() if count > 1]
