"""Compiles csrc/ into one shared library. Run it directly to build inside the checkout.

CUDA is built whenever nvcc is found. These variables steer the build:
  MMVOXEL_CUDA=0 or 1    leave CUDA out, or fail without it
  CUDA_HOME              where nvcc is, if not on PATH or in /usr/local/cuda
  TORCH_CUDA_ARCH_LIST   for example "8.6;9.0+PTX"; by default, nvcc's major architectures
  CXX                    the C++17 compiler
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Sequence

ROOT = Path(__file__).resolve().parents[1]
CSRC = ROOT / "csrc"
IN_PLACE = ROOT / "plugin/mmvoxel/_native/libvoxel_layer.so"
CPU_SOURCES = [CSRC / "api.cpp", CSRC / "cpu_backend.cpp", *sorted(CSRC.glob("*/cpu/*.cpp"))]

# Contracting a * b + c would make results depend on the processor.
HOST_FLAGS = ["-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-pthread"]
COMMON_FLAGS = ["-std=c++17", "-O3", f"-I{CSRC}"]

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


class BuildError(SystemExit):
    def __init__(self, message: str) -> None:
        super().__init__(f"mmvoxel: {message}")


def cxx() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(command[0]):
        raise BuildError(f"no C++ compiler {command[0]!r}; install g++ 7 or later, or set CXX")
    return command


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
        raise BuildError("MMVOXEL_CUDA=1, but nvcc was not found; set CUDA_HOME")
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
                raise BuildError(
                    f"TORCH_CUDA_ARCH_LIST has {entry!r}, but this nvcc builds for {choices}; "
                    "list some of those, or unset it"
                )
            numbers.add(number)
            if suffix:
                with_ptx.add(number)
    if not numbers:
        # Code for the first of a family runs on the rest of it.
        numbers = {min(n for n in supported if n // 10 == each // 10) for each in supported}
    with_ptx.add(max(numbers))
    return [f"sm_{n}" for n in sorted(numbers)] + [f"compute_{n}" for n in sorted(with_ptx)]


def cuda_command(nvcc: str) -> tuple[list[str], list[str]]:
    listed = subprocess.run([nvcc, "--list-gpu-arch"], capture_output=True, text=True).stdout
    supported = sorted({int(number) for number in re.findall(r"compute_(\d+)", listed)})
    if not supported:
        raise BuildError(
            f"{nvcc} lists no GPU architectures; use CUDA 11.1 or later, "
            "or set MMVOXEL_CUDA=0 to build for the CPU only"
        )
    targets = cuda_targets(os.environ.get("TORCH_CUDA_ARCH_LIST", ""), supported)
    command = [nvcc, "-ccbin", cxx()[-1], *COMMON_FLAGS, "-fmad=false"]
    command += ["-Xcompiler", ",".join(HOST_FLAGS), "-Wno-deprecated-gpu-targets"]
    command += [f'-DMMV_CUDA_ARCHITECTURES="{" ".join(targets)}"']
    command += [f"-gencode=arch=compute_{name.split('_')[1]},code={name}" for name in targets]
    return command, targets


def run(command: Sequence[object]) -> None:
    words = [str(word) for word in command]
    if subprocess.run(words).returncode:
        raise BuildError(f"this command failed (its output is above):\n{shlex.join(words)}")


def compile_and_link(
    jobs: Sequence[tuple[Sequence[str], Path]], link: Sequence[str], output: Path
) -> None:
    """Compiles each (command, source) and links them, unless `output` is already that build."""
    inputs = {*filter(Path.is_file, CSRC.rglob("*"))}
    inputs.update(path for _, source in jobs for path in source.parent.glob("*.*"))
    digest = hashlib.sha256(repr((jobs, link)).encode())
    for path in sorted(inputs):
        digest.update(path.read_bytes())
    stamp = ROOT / "build/stamps" / hashlib.sha256(bytes(output.resolve())).hexdigest()

    def fingerprint() -> str:
        return digest.hexdigest() + hashlib.sha256(output.read_bytes()).hexdigest()

    if output.exists() and stamp.exists() and stamp.read_text() == fingerprint():
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        objects = [Path(scratch, f"{number}.o") for number in range(len(jobs))]
        commands = [[*flags, "-c", source, "-o", to] for (flags, source), to in zip(jobs, objects)]
        with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS") or os.cpu_count() or 1)) as pool:
            list(pool.map(run, commands))
        # Renamed into place, so that a process that has the old library keeps it.
        partial = output.with_name(f"{output.name}.{os.getpid()}.partial")
        run([link[0], *objects, *link[1:], "-o", partial])
        partial.replace(output)
    stamp.parent.mkdir(parents=True, exist_ok=True)
    stamp.write_text(fingerprint())


def link_flags() -> list[str]:
    flags = ["-pthread"]
    if sys.platform == "linux":
        flags.append(f"-Wl,--version-script={CSRC / 'exports.map'}")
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


def build(output: Path = IN_PLACE) -> None:
    host = [*cxx(), *COMMON_FLAGS, *HOST_FLAGS]
    link = [cxx()[-1], "-shared", *link_flags()]
    nvcc = find_nvcc()
    if nvcc:
        command, targets = cuda_command(nvcc)
        print(f"mmvoxel: building for the CPU and for CUDA ({' '.join(targets)})", flush=True)
        device_job = (command, CSRC / "backend.cu")
        link += cudart_flags(nvcc)
    else:
        reason = "MMVOXEL_CUDA=0" if os.environ.get("MMVOXEL_CUDA") else "nvcc was not found"
        print(f"mmvoxel: {reason}, so this build is for the CPU only, without CUDA", flush=True)
        device_job = (host, CSRC / "no_cuda.cpp")
    compile_and_link([device_job, *((host, source) for source in CPU_SOURCES)], link, output)


if __name__ == "__main__":
    build()
