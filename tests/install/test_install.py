import re
import shutil
import sys

import pytest

import build_native
from support import ROOT, python, run

pytestmark = pytest.mark.any_stack
PACKAGED = (
    "LICENSE MANIFEST.in README.md pyproject.toml setup.py configs csrc examples plugin scripts"
)


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    for name in PACKAGED.split():
        if (ROOT / name).is_dir():
            ignore = shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info")
            shutil.copytree(ROOT / name, folder / name, ignore=ignore)
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def install_and_examine(what, tmp_path, **variables):
    """What pip and `mmvoxel doctor` said. The checkout is out of reach throughout."""
    site = tmp_path / "site"
    options = dict(cwd=tmp_path, env={"PYTHONPATH": site, **variables})
    built = python("-m", "pip", "install", "-v", "--no-deps", "--target", site, what, **options)
    said = run(sys.executable, site / "bin/mmvoxel", "doctor", **options)
    assert f"{site}/mmvoxel/_native/libvoxel_layer.so" in said and "passed on cpu" in said
    return built, said


@pytest.mark.slow
def test_a_git_url_without_cuda_says_so(source, tmp_path):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "all"]):
        run("git", *words, cwd=source)
    variables = dict(CXX="env c++", MMVOXEL_CUDA=0, CUDA_VISIBLE_DEVICES="")
    built, said = install_and_examine(f"git+{source.as_uri()}", tmp_path, **variables)
    assert "for the CPU only" in built and "built without CUDA" in said


@pytest.mark.slow
def test_an_editable_install_builds_in_the_checkout(source, tmp_path):
    (source / "build").mkdir()
    (source / "build/objects").symlink_to(build_native.OBJECTS)  # which leaves little to compile
    options = dict(cwd=tmp_path, env={"PYTHONPATH": source / "plugin", "MMVOXEL_CUDA": 0})
    python("-m", "pip", "install", "--no-deps", "--prefix", tmp_path, "-e", source, **options)
    said = python("-m", "mmvoxel", "doctor", **options)
    assert f"{source}/plugin/mmvoxel/_native/libvoxel_layer.so" in said and "passed on cpu" in said


@pytest.mark.parametrize(
    "requested, targets",
    [
        ("", "sm_75 sm_80 sm_90 compute_90"),
        ("8.0+PTX;9.0a", "sm_80 sm_90 compute_80 compute_90"),
        ("Ampere", "sm_80 sm_86 compute_86"),
    ],
)
def test_the_newest_architecture_always_gets_ptx(requested, targets):
    assert build_native.cuda_targets(requested, [75, 80, 86, 90]) == targets.split()


@pytest.mark.parametrize(
    "machine, targets", [("x86_64", "70 75 80 100 120"), ("aarch64", "70 72 75 80 87 100 101 120")]
)
def test_a_jetson_gets_code_of_its_own(monkeypatch, machine, targets):
    monkeypatch.setattr(build_native.platform, "machine", lambda: machine)
    supported = [70, 72, 75, 80, 86, 87, 100, 101, 120]
    assert build_native.cuda_targets("", supported)[:-1] == [f"sm_{x}" for x in targets.split()]
    gpus = [build_native.Gpu(capability, 999) for capability in (87, 89)]
    assert build_native.architectures_for(gpus, supported) == "8.6 8.7"


def test_an_architecture_that_nvcc_lacks_is_named():
    with pytest.raises(
        SystemExit, match=r"has '6\.1', but this nvcc builds for 7\.5 8\.0.*older toolkit"
    ):
        build_native.cuda_targets("6.1 8.0", [75, 80])


def test_a_failing_nvcc_fails_the_build(tmp_path, monkeypatch, capfd):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").write_text('#!/bin/sh\n[ "$1" = --list-gpu-arch ] && echo compute_80\n')
    (tmp_path / "bin/nvcc").chmod(0o755)
    for name, value in dict(CUDA_HOME=tmp_path, MMVOXEL_CUDA="", TORCH_CUDA_ARCH_LIST="").items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(build_native, "CPU_SOURCES", [])
    with pytest.raises(SystemExit, match=r"command above failed.*CXX.*MMVOXEL_CUDA=0"):
        build_native.build(tmp_path / "library.so")
    assert f"{tmp_path}/bin/nvcc " in capfd.readouterr().out
    assert not (tmp_path / "library.so").exists()


def test_an_edit_rebuilds_only_what_includes_it(tmp_path, monkeypatch):
    monkeypatch.setattr(build_native, "ROOT", tmp_path)
    monkeypatch.setattr(build_native, "OBJECTS", tmp_path / "objects")
    for name in "ab":
        (tmp_path / f"{name}.cpp").write_text(f'#include "{name}.h"')
        (tmp_path / f"{name}.h").write_text(f"int {name} = 1;")

    def rebuilt(*flags):
        jobs = build_native.host_jobs(sorted(tmp_path.glob("*.cpp")), *flags)
        objects = list(map(build_native.object_of, jobs))
        before = [each.exists() and each.stat().st_mtime_ns for each in objects]
        (tmp_path / "library.so").write_text("another build's")
        build_native.compile_and_link(jobs, ["-shared"], tmp_path / "library.so")
        assert (tmp_path / "library.so").read_bytes().startswith(b"\x7fELF")
        return [x.name for x, then in zip(objects, before) if x.stat().st_mtime_ns != then]

    assert rebuilt() == ["a.cpp.o", "b.cpp.o"] and rebuilt() == []
    (tmp_path / "b.h").write_text("int b = 2;")
    assert rebuilt() == ["b.cpp.o"]
    assert rebuilt("-O1") == ["a.cpp.o", "b.cpp.o"] and rebuilt() == []


def test_a_missing_nvcc_means_no_cuda_unless_that_was_required(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.delenv("MMVOXEL_CUDA", raising=False)
    assert build_native.find_nvcc() is None
    monkeypatch.setenv("MMVOXEL_CUDA", "1")
    with pytest.raises(SystemExit, match="nvcc was not found; set CUDA_HOME"):
        build_native.find_nvcc()


@pytest.mark.parametrize(
    "cxx, flags", [("", ""), ("g++ -m64", "-ccbin g++ -Xcompiler=-m64"), ("env g++", "-ccbin g++")]
)
def test_nvcc_is_told_the_compiler_only_if_cxx_is_set(monkeypatch, cxx, flags):
    monkeypatch.setenv("CXX", cxx)
    assert build_native.host_compiler_for_nvcc() == flags.split()


@pytest.mark.skipif(not build_native.find_nvcc(), reason="needs nvcc")
@pytest.mark.parametrize(
    "listed, targets, warning",
    [
        ("", "sm_80 compute_80", ""),
        ("8.6, 999.1\n9.0, 999.1", "sm_86 sm_90 compute_90", ""),
        ("8.6, 400.10", "sm_86 compute_86", "needs driver .* has 400.*older toolkit"),
        ("3.0, 999.1", "sm_80 compute_80", r"cannot build for .* \(3\.0\).*older toolkit"),
    ],
)
def test_make_builds_for_the_gpus_at_hand(tmp_path, monkeypatch, capsys, listed, targets, warning):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listed}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    assert build_native.cuda_command(build_native.find_nvcc(), True)[1] == targets.split()
    said = capsys.readouterr().err
    assert re.search(warning, said) and bool(said) == bool(warning)
