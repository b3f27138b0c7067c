import shutil

import pytest

import build_native
from native_builds import cpu_program, sanitized_program
from native_calls import record_every_case
from support import run

CXX, QEMU = "aarch64-linux-gnu-g++", "qemu-aarch64"


@pytest.mark.slow
@pytest.mark.any_stack
@pytest.mark.skipif(not all(map(shutil.which, (CXX, QEMU))), reason=f"needs {CXX} and {QEMU}")
def test_the_cpu_library_cross_compiles_and_gives_x86s_bits(tmp_path, monkeypatch):
    (tmp_path / "calls").write_bytes(b"".join(record_every_case(monkeypatch)))
    here = sanitized_program("address,undefined")
    monkeypatch.setenv("CXX", CXX)
    monkeypatch.setenv("MMVOXEL_CUDA", "0")
    build_native.build(tmp_path / "library.so")
    assert "AArch64" in run("readelf", "--file-header", tmp_path / "library.so")
    emulated = QEMU, cpu_program("aarch64")
    for words in ([], ["replay", tmp_path / "calls", "portable"]):
        said = run(*emulated, *words)
        assert said == run(*here, *words) and int(said.split()[-1], 16)
