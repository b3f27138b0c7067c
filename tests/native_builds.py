"""Builds the test-only variants of voxel_layer. Each is kept until a source changes."""

import build_native
from build_native import COMMON_FLAGS, CPU_SOURCES, CSRC, HOST_FLAGS, ROOT, compile_and_link

NATIVE = ROOT / "tests/native"
OUTPUT = ROOT / "build/tests"
EMULATOR = NATIVE / "block_emulator.cpp"


def _build(name, sources, flags, link_flags, emulator_flags=()):
    command = [*build_native.cxx(), *COMMON_FLAGS, *HOST_FLAGS, "-fno-strict-aliasing"]
    jobs = [([*command, *flags], source) for source in sources]
    compile_and_link([*jobs, ([*command, *emulator_flags], EMULATOR)], link_flags, OUTPUT / name)
    return OUTPUT / name


def shuffled_library():
    sources = [NATIVE / "shuffled_backend.cpp", CSRC / "api.cpp", CSRC / "no_cuda.cpp"]
    return _build("libshuffled.so", sources, ["-O2"], ["-shared", *build_native.link_flags()])


def sanitized_program(sanitizers):
    sources = [NATIVE / "threaded_backend.cpp", NATIVE / "sanitized_main.cpp", *CPU_SOURCES]
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-pthread"]
    for_emulator = [] if sanitizers == "thread" else flags  # its first lines say why
    name = sanitizers.replace(",", "_")
    return _build(name, sources, ["-Og", "-g1", *flags], flags, for_emulator)


def fragment_check(include_folders):
    includes = [f"-isystem{folder}" for folder in include_folders]
    return _build("fragments", [NATIVE / "fragments_main.cpp"], ["-O0", *includes], ["-pthread"])
