"""Builds the test-only variants of voxel_layer. Each is kept until a source changes."""

import build_native
from build_native import COMMON_FLAGS, CPU_SOURCES, CSRC, HOST_FLAGS, ROOT, compile_and_link

NATIVE = ROOT / "tests/native"
OUTPUT = ROOT / "build/tests"


def _build(name, sources, flags, link_flags):
    compiler = build_native.cxx()
    command = [*compiler, *COMMON_FLAGS, *HOST_FLAGS, *flags]
    jobs = [(command, source) for source in sources]
    compile_and_link(jobs, [compiler[-1], *link_flags], OUTPUT / name)
    return OUTPUT / name


def shuffled_library():
    shared = [
        "api.cpp",
        "convolution/cpu/convolution.cpp",
        "runtime/cpu/thread_pool.cpp",
        "no_cuda.cpp",
    ]
    sources = [NATIVE / "shuffled_backend.cpp", *(CSRC / name for name in shared)]
    return _build("libshuffled.so", sources, ["-O1"], ["-shared", *build_native.link_flags()])


def sanitized_program(sanitizers):
    sources = [NATIVE / "threaded_backend.cpp", NATIVE / "sanitized_main.cpp", *CPU_SOURCES]
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-pthread"]
    return _build(sanitizers.replace(",", "_"), sources, ["-Og", "-g1", *flags], flags)
