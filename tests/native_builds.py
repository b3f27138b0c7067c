"""Builds the test-only variants of voxel_layer. Their objects are kept, as the library's are."""

import functools
import platform
import shutil

import build_native
from build_native import CPU_SOURCES, CSRC, FAMILIES, ROOT, api_jobs, compile_and_link, host_jobs

NATIVE = ROOT / "tests/native"
MAIN = NATIVE / "sanitized_main.cpp"
OUTPUT = ROOT / "build/tests"
ALIASING = "-fno-strict-aliasing"


def _on_host_executor(backend, threads, *flags):
    defines = f"-DMMV_BACKEND={backend}", f"-DMMV_THREADS={threads}"
    return host_jobs(FAMILIES, *flags, *defines, "-include", "tests/native/host_executor.h")


def _build(name, jobs, link_flags, emulator_flags=()):
    emulator = host_jobs([NATIVE / "block_emulator.cpp"], ALIASING, *emulator_flags)
    compile_and_link([*jobs, *emulator], link_flags, OUTPUT / name)
    return OUTPUT / name


@functools.lru_cache(maxsize=None)
def shuffled_library():
    jobs = [*_on_host_executor("cpu", 1, ALIASING, "-O2"), *api_jobs()]
    jobs += host_jobs([NATIVE / "shuffled_backend.cpp", CSRC / "no_cuda.cpp"])
    return _build("libshuffled.so", jobs, ["-shared", *build_native.link_flags()])


@functools.lru_cache(maxsize=None)
def sanitized_program(sanitizers):
    """The words that start it."""
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-pthread"]
    options = ALIASING, "-Og", "-g1", *flags
    for_emulator = [] if sanitizers == "thread" else flags  # its first lines say why
    name = sanitizers.replace(",", "_")
    # Older sanitizers cannot start under a new kernel's address randomization.
    launcher = ["setarch", platform.machine(), "-R"] if shutil.which("setarch") else []
    jobs = [*_on_host_executor("device", 3, *options), *api_jobs(*options)]
    jobs += host_jobs([NATIVE / "threaded_backend.cpp", MAIN, *CPU_SOURCES], *options)
    return [*launcher, _build(name, jobs, flags, for_emulator)]


def cpu_program(name):
    """That program with only the library's objects for the CPU, by whichever compiler CXX names."""
    jobs = [*host_jobs([CSRC / "no_cuda.cpp", *CPU_SOURCES]), *api_jobs()]
    jobs += host_jobs([MAIN], ALIASING, "-O1", "-DMMV_WITHOUT_KERNELS")
    return _build(name, jobs, ["-static", "-pthread"])


def fragment_check(include_folders):
    includes = [f"-isystem{folder}" for folder in include_folders]
    jobs = host_jobs([NATIVE / "fragments_main.cpp"], ALIASING, "-O0", *includes)
    return _build("fragments", jobs, ["-pthread"])
