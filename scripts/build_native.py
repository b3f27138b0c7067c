"""Compiles csrc/ into one shared library, with Ninja. Run it directly to build in the checkout.

CUDA is built whenever nvcc is found. These variables steer the build:
  MMVOXEL_CUDA=0 or 1    leave CUDA out, or fail without it
  CUDA_HOME              where nvcc is, if not on PATH or in /usr/local/cuda
  TORCH_CUDA_ARCH_LIST   for example "8.6;9.0+PTX"; by default, nvcc's major architectures
  CXX, MAX_JOBS          the C++17 compiler with any flags, and how many run at once
"""

from __future__ import annotations

import argparse
import fcntl
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import zlib
from pathlib import Path
from typing import NamedTuple, Sequence, Tuple

ROOT = Path(__file__).resolve().parents[1]
CSRC = ROOT / "csrc"
IN_PLACE = ROOT / "plugin/mmvoxel/_native/libvoxel_layer.so"
OBJECTS = ROOT / "build/objects"
FAMILIES = sorted(CSRC.glob("*/*.cu"))  # for every executor, as csrc/runtime/launch.h tells
CPU_SOURCES = [*FAMILIES, *sorted(CSRC.glob("*/cpu/*.cpp"))]
CUDA_SOURCES = [CSRC / "runtime/cuda/backend.cu", *FAMILIES]

# Contracting a * b + c would make results depend on the processor.
# No trap is ever on, and allowing for one would keep loops with a comparison from vectors.
HOST_FLAGS = ["-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-trapping-math", "-pthread"]
COMMON_FLAGS = ["-std=c++17", "-O3", "-Icsrc"]

# The oldest architectures with csrc/runtime/mma.h's instructions for float16, and with all of them.
# Code built for an older one lacks them even on a newer GPU.
TURING, AMPERE = 75, 80
JETSONS = {72, 87, 101, 110}  # Xavier, Orin and Thor, which run no other GPU's machine code
MIN_DRIVERS = {11: 450, 12: 525, 13: 580}  # by CUDA's major version
OLDER_TOOLKIT = "point CUDA_HOME at an older toolkit, such as CUDA 12, or set MMVOXEL_CUDA=0"

NAMED_ARCHITECTURES = {
    "maxwell": "5.0 5.2",
    "pascal": "6.0 6.1",
    "volta": "7.0",
    "turing": "7.5",
    "ampere": "8.0 8.6",
    "ada": "8.9",
    "hopper": "9.0",
    "blackwell": "10.0 12.0",
}


Job = Tuple[Sequence[str], Path]  # a compiler with its flags, and a source


class BuildError(SystemExit):
    def __init__(self, message: str) -> None:
        super().__init__(f"mmvoxel: {message}")


def cxx() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(command[0]):
        raise BuildError(f"no C++ compiler {command[0]!r}; install g++ 7 or later, or set CXX")
    return command


def host_compiler_for_nvcc() -> list[str]:
    """Unless CXX is set, nvcc chooses, because a distribution's nvcc knows a compatible one."""
    if not os.environ.get("CXX"):
        return []
    words = cxx()
    # The compiler comes after a launcher such as ccache, and before the flags.
    flags_from = next((at for at, word in enumerate(words) if word.startswith("-")), len(words))
    return ["-ccbin", words[flags_from - 1], *(f"-Xcompiler={flag}" for flag in words[flags_from:])]


class Gpu(NamedTuple):
    capability: int  # 86 for 8.6
    driver: int


def local_gpus() -> list[Gpu]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    said = subprocess.run(query, capture_output=True, text=True).stdout
    found = re.findall(r"^(\d+)\.(\d), (\d+)", said, re.MULTILINE)
    return [Gpu(int(major + minor), int(driver)) for major, minor, driver in found]


def toolkit_faults(major: int, supported: Sequence[int], gpus: Sequence[Gpu]) -> list[str]:
    """Why this toolkit's code would not run here. The build may target another machine."""
    faults = []
    if gpus and min(gpus).capability < min(supported):
        faults.append(
            f"CUDA {major} cannot build for this machine's GPU ({min(gpus).capability / 10:.1f})"
        )
    if gpus and gpus[0].driver < MIN_DRIVERS.get(major, 0):
        faults.append(
            f"CUDA {major} needs driver {MIN_DRIVERS[major]}, and this machine has {gpus[0].driver}"
        )
    return faults


def architectures_for(gpus: Sequence[Gpu], supported: Sequence[int]) -> str:
    """The newest architecture that each GPU can run. With no GPU, Ampere."""
    if not gpus and platform.machine() == "aarch64":  # a Jetson may have no nvidia-smi
        return ""
    usable = (
        [n for n in supported if n == gpu.capability or (n < gpu.capability and n not in JETSONS)]
        for gpu in gpus
    )
    numbers = {max(each) for each in usable if each} or {AMPERE}
    return " ".join(f"{number / 10:.1f}" for number in sorted(numbers))


def find_nvcc() -> str | None:
    wanted = os.environ.get("MMVOXEL_CUDA", "")
    if wanted not in ("", "0", "1"):
        raise BuildError(f"MMVOXEL_CUDA is {wanted!r}; use 0 or 1, or leave it unset")
    if wanted == "0":
        return None
    home = os.environ.get("CUDA_HOME")
    candidates = [f"{home}/bin/nvcc"] if home else []
    nvcc = next(
        filter(None, map(shutil.which, [*candidates, "nvcc", "/usr/local/cuda/bin/nvcc"])), None
    )
    if wanted == "1" and not nvcc:
        raise BuildError("nvcc was not found; set CUDA_HOME, or MMVOXEL_CUDA=0 for the CPU only")
    return nvcc


def cuda_targets(requested: str, supported: Sequence[int]) -> list[str]:
    """Names such as sm_80 and compute_80. The newest always gets PTX, for GPUs yet to come."""
    numbers, with_ptx = set(), set()
    for entry in filter(None, re.split(r"[;,\s]+", requested)):
        name, _, suffix = entry.lower().partition("+")
        for version in NAMED_ARCHITECTURES.get(name, name).split() or [""]:
            match = re.fullmatch(r"(\d+)\.(\d)[af]?", version)
            number = int(match[1] + match[2]) if match else None
            if number is None or number not in supported or suffix not in ("", "ptx"):
                choices = " ".join(f"{each / 10:.1f}" for each in supported)
                too_old = number is not None and number < min(supported)
                raise BuildError(
                    f"TORCH_CUDA_ARCH_LIST has {entry!r}, but this nvcc builds for {choices}; "
                    + (
                        f"for that GPU, {OLDER_TOOLKIT}"
                        if too_old
                        else "list some of those, or unset it"
                    )
                )
            numbers.add(number)
            if suffix:
                with_ptx.add(number)
    if not numbers:
        # Code built for x.0 also runs on the later GPUs of major version x.
        usual = [n for n in supported if n not in JETSONS]
        numbers = {min(n for n in usual if n // 10 == each // 10) for each in usual}
        numbers |= {TURING}.intersection(supported)
        if platform.machine() == "aarch64":
            numbers |= JETSONS.intersection(supported)
    with_ptx.add(max(numbers))
    return [f"sm_{n}" for n in sorted(numbers)] + [f"compute_{n}" for n in sorted(with_ptx)]


def cuda_command(
    nvcc: str, for_this_machine: bool = False, architectures: str = ""
) -> tuple[list[str], list[str]]:
    listed = subprocess.run([nvcc, "--list-gpu-arch"], capture_output=True, text=True).stdout
    supported = sorted({int(number) for number in re.findall(r"compute_(\d+)", listed)})
    if not supported:
        raise BuildError(
            f"{nvcc} lists no GPU architectures; use CUDA 11.1 or later, "
            "or set MMVOXEL_CUDA=0 to build for the CPU only"
        )
    version = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    release, gpus = re.search(r"release (\d+)", version), local_gpus()
    for fault in toolkit_faults(int(release[1]) if release else 0, supported, gpus):
        print(f"mmvoxel: warning: {fault}. To run here, {OLDER_TOOLKIT}.", file=sys.stderr)
    default = architectures_for(gpus, supported) if for_this_machine else ""
    requested = architectures or os.environ.get("TORCH_CUDA_ARCH_LIST") or default
    targets = cuda_targets(requested, supported)
    command = [nvcc, *host_compiler_for_nvcc(), *COMMON_FLAGS, "-fmad=false"]
    command += ["-Xcompiler", ",".join(HOST_FLAGS), "-Wno-deprecated-gpu-targets"]
    command += [f'-DMMV_CUDA_ARCHITECTURES="{" ".join(targets)}"']
    command += [f"-gencode=arch=compute_{name.split('_')[1]},code={name}" for name in targets]
    return command, targets


def object_of(job: Job) -> Path:
    """Each command has a folder of its own, so builds that differ keep and share their objects."""
    command, source = job
    folder = f"{zlib.crc32(shlex.join(command).encode()):08x}"
    return OBJECTS / folder / f"{source.relative_to(ROOT)}.o"


def _step(output: Path, inputs: Sequence[Path], tool: Sequence[str], *flags: object) -> str:
    paths = [os.path.relpath(each, ROOT) for each in (output, *inputs)]
    target, *needed = (re.sub(r"[$ :]", r"$\g<0>", each) for each in paths)
    # Renamed into place, so that a process that has the old library keeps it.
    line = shlex.join([*tool, *paths[1:], *map(str, flags), "-o", f"{paths[0]}.partial"])
    line += " && " + shlex.join(["mv", f"{paths[0]}.partial", paths[0]])
    return f"build {target}: run {' '.join(needed)}\n  line = {line.replace('$', '$$')}\n"


def compile_and_link(jobs: Sequence[Job], link: Sequence[str], output: Path | None) -> None:
    """Compiles the jobs that are out of date. With an `output`, it links them with these flags."""
    beside_python = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    ninja = shutil.which("ninja", path=beside_python)
    if not ninja:
        raise BuildError("building needs Ninja; run: pip install ninja")
    rule = "rule run\n  command = $line\n  description = $out\n"
    steps = [f"builddir = {OBJECTS.relative_to(ROOT)}\n", rule]
    for job in jobs:
        built = object_of(job).relative_to(ROOT)
        headers = "-MD", "-MT", built, "-MF", f"{built}.d"
        steps.append(_step(ROOT / built, [job[1]], job[0], *headers, "-c"))
        steps.append(f"  depfile = {built}.d\n")
    if output:  # always linked, since Ninja would keep a library that was copied over ours
        linking = _step(output, list(map(object_of, jobs)), cxx(), *link)
        steps += [linking.replace("\n", " | always\n", 1), "build always: phony\n"]
    OBJECTS.mkdir(parents=True, exist_ok=True)
    with open(OBJECTS / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two Ninjas must not share a folder
        (OBJECTS / "build.ninja").write_text("".join(steps))
        at_once = os.environ.get("MAX_JOBS") or str(os.cpu_count() or 1)
        ended = subprocess.run([ninja, "-f", OBJECTS / "build.ninja", "-j", at_once], cwd=ROOT)
    if ended.returncode:
        raise BuildError(
            "the command above failed. Set CXX to choose the C++17 compiler; nvcc takes only "
            "versions older than itself. MMVOXEL_CUDA=0 builds for the CPU only."
        )


def tuning_flags() -> list[str]:
    """Only GCC for x86 has this. It would clear and copy rows with `rep`, which starts slowly."""
    flag = "-mstringop-strategy=libcall"
    tried = subprocess.run(
        [*cxx(), flag, "-Werror", "-E", "-xc++", os.devnull], capture_output=True
    )
    return [] if tried.returncode else [flag]


def host_jobs(sources: Sequence[Path], *flags: str) -> list[Job]:
    command = [*cxx(), *COMMON_FLAGS, *HOST_FLAGS, *tuning_flags(), *flags, "-xc++"]
    return [(command, each) for each in sources]


def api_jobs(*flags: str) -> list[Job]:
    """Python reads the header too, so a library that was built from another must not load."""
    version = zlib.crc32((CSRC / "voxel_layer.h").read_bytes()) // 2
    return host_jobs([CSRC / "api.cpp"], *flags, f"-DMMV_ABI_VERSION={version}")


def link_flags() -> list[str]:
    flags = ["-pthread"]
    if sys.platform == "linux":
        flags.append("-Wl,--version-script=csrc/exports.map")
        # A conda environment's libstdc++ is often older than the compiler's.
        archive = subprocess.check_output([*cxx(), "-print-file-name=libstdc++.a"], text=True)
        if os.path.isabs(archive):
            flags.append("-static-libstdc++")
    return flags


def cudart_flags(nvcc: str) -> list[str]:
    """Links the static CUDA runtime from the folders that nvcc itself would search."""
    plan = subprocess.run([nvcc, "--dryrun", "-shared", "none.o"], capture_output=True, text=True)
    folders = re.findall(r'"-L([^"]+)"', plan.stderr)
    # Toolkits from PyPI and conda have lib/ where nvcc looks for lib64/.
    folders += [f"{top}/lib" for top in re.findall(r"TOP=(.+)", plan.stderr)]
    return [f"-L{folder}" for folder in dict.fromkeys(folders)] + [
        "-lcudart_static",
        "-ldl",
        "-lrt",
    ]


def build(output: Path = IN_PLACE, for_this_machine: bool = False, lineinfo: bool = False) -> None:
    link = ["-shared", *link_flags()]
    if sys.platform == "linux":  # so that a C program finds it by name, wherever it is copied
        link.append("-Wl,-soname,libvoxel_layer.so")
    nvcc = find_nvcc()
    if nvcc:
        command, targets = cuda_command(nvcc, for_this_machine)
        print(f"mmvoxel: building for the CPU and for CUDA ({' '.join(targets)})", flush=True)
        if lineinfo:
            command.append("-lineinfo")
        device_jobs: list[Job] = [(command, source) for source in CUDA_SOURCES]
        link += cudart_flags(nvcc)
    else:
        reason = "MMVOXEL_CUDA=0" if os.environ.get("MMVOXEL_CUDA") else "nvcc was not found"
        print(f"mmvoxel: {reason}, so this build is for the CPU only, without CUDA", flush=True)
        device_jobs = host_jobs([CSRC / "no_cuda.cpp"])
    compile_and_link([*device_jobs, *host_jobs(CPU_SOURCES), *api_jobs()], link, output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--for-this-machine",
        action="store_true",
        help="without TORCH_CUDA_ARCH_LIST, build for the GPUs at hand only, or else for 8.0",
    )
    parser.add_argument("--lineinfo", action="store_true", help="for compute-sanitizer's reports")
    parser.add_argument("--output", type=Path, default=IN_PLACE, help="default: in the checkout")
    build(**vars(parser.parse_args()))
