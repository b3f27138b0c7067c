"""Builds voxel_layer, tests it on the GPU, runs compute-sanitizer and the benchmark, and reports.

It needs torch, numpy, pytest, ninja and nvcc, and for the map model scipy, shapely and pillow. It
needs no network. Each step has a time limit, and --steps runs only some.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch

ROOT = Path(__file__).resolve().parents[1]
SANITIZERS = ("memcheck", "initcheck", "racecheck", "synccheck")
STEPS = ("build", "doctor", "graph", "tests", "layers", "model", *SANITIZERS, "benchmark")
SANITIZED_TESTS = [
    *("tests/ops", "tests/layers/test_static_branch.py"),
    *("-k", "test_every_kernel or every_backend_gives_the_reference or too_many_sets_the_flag"),
]


class Step(NamedTuple):
    name: str
    command: list[str]
    seconds: int  # its limit
    variables: tuple[tuple[str, str], ...] = ()
    # Each file among these gets a process, since after a CUDA fault all later tests would fail.
    tests: tuple[str, ...] = ()


def find_sanitizer() -> str:
    nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
    folders = [os.environ["PATH"], f"{os.environ.get('CUDA_HOME')}/bin", str(nvcc.parent)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders)) or "compute-sanitizer"


def plan(dry_run: bool) -> list[Step]:
    """A dry run has the same steps, on the CPU and cut short."""
    python = sys.executable
    pytest = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    on_gpu = ["-m", "gpu", "-rfs"]
    # Only these run without the `maps` extra.
    kernels = "tests/ops", "tests/sparse", "tests/standins/test_extension_functions.py"
    layers = "tests/layers", "tests/cuda/test_real_layers.py"
    model = "tests/maps", "tests/cameras/test_camera_model.py"
    graph = ["tests/layers/test_static_branch.py", "-k", "captured or ten_sweeps"]
    benchmark = [python, "tools/benchmark.py", "--quick", "--seconds", "0.2", "--device"]
    build: tuple[tuple[str, str], ...] = ()
    lineinfo = [] if dry_run else ["--lineinfo"]
    if dry_run:
        benchmark += ["cpu", "--ops", "dynamic"]
        sanitized = [("memcheck", [*pytest, *SANITIZED_TESTS, "-m", "not gpu"])]
    else:
        major, minor = torch.cuda.get_device_capability()
        build = (("TORCH_CUDA_ARCH_LIST", f"{major}.{minor}"), ("MMVOXEL_CUDA", "1"))
        benchmark.append("cuda")
        # torch and CUB probe the driver with calls that are meant to fail.
        wrapper = [find_sanitizer(), "--error-exitcode", "1", "--report-api-errors", "no", "--tool"]
        ours = {"racecheck": ["--kernel-name", "kns=mmvoxel"]}
        sanitized = [
            (tool, [*wrapper, tool, *ours.get(tool, ()), *pytest, *SANITIZED_TESTS, *on_gpu])
            for tool in SANITIZERS
        ]
    # Each array gets an allocation of its own, or an overrun would land in memory that is ours.
    separate = (("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"), ("MMVOXEL_SEPARATE_ARRAYS", "1"))
    return [
        Step(
            "build",
            [python, "scripts/build_native.py", "--for-this-machine", *lineinfo],
            300,
            build,
        ),
        Step("doctor", [python, "-m", "mmvoxel", "doctor"], 60),
        Step("graph", [*pytest, *graph, *on_gpu], 60),
        Step("tests", [*pytest, *on_gpu], 480, tests=kernels[-1:] if dry_run else kernels),
        Step("layers", [*pytest, *on_gpu], 180, tests=layers[-1:] if dry_run else layers),
        Step("model", [*pytest, *on_gpu], 120, tests=model[-1:] if dry_run else model),
        *(Step(name, command, 120, separate) for name, command in sanitized),
        Step("benchmark", benchmark, 300),
    ]


def run_command(command: list[str], step: Step, deadline: float, log: Path) -> str:
    """Returns the outcome, and adds all of the output to the log."""
    search_path = os.pathsep.join(
        filter(None, [str(ROOT / "plugin"), os.environ.get("PYTHONPATH")])
    )
    variables = {**os.environ, "PYTHONPATH": search_path, **dict(step.variables)}
    with log.open("a") as output:
        print("$", *command, file=output, flush=True)
        if not shutil.which(command[0]):
            print(f"{command[0]} was not found; install it, or set CUDA_HOME", file=output)
            return "not run"
        process = subprocess.Popen(
            command, cwd=ROOT, env=variables, stdout=output, stderr=output, start_new_session=True
        )
        try:
            return "failed" if process.wait(max(0, deadline - time.monotonic())) else "passed"
        except subprocess.TimeoutExpired:
            return "timed out"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def run(step: Step, patience: float, log: Path) -> tuple[str, str]:
    """The outcome and the output."""
    deadline = time.monotonic() + step.seconds * patience
    log.write_text("")
    listing = ["--collect-only", "-q", *step.tests] if step.tests else []
    outcomes = [run_command([*step.command, *listing], step, deadline, log)]
    files = re.findall(r"^(tests/\S+\.py): \d+$", log.read_text(errors="replace"), re.MULTILINE)
    outcomes += [run_command([*step.command, file], step, deadline, log) for file in files]
    output = log.read_text(errors="replace")
    if "pytest" in step.command and not re.search(r"\d passed", output):
        outcomes.append("skipped")
    return next((each for each in outcomes if each != "passed"), "passed"), output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu_check.md", metavar="FILE")
    parser.add_argument("--dry-run", action="store_true", help="try the steps without a GPU")
    parser.add_argument("--patience", type=float, default=1, help="a factor on the time limits")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS, help="only these")
    args = parser.parse_args()
    if not (args.dry_run or torch.cuda.is_available()):
        sys.exit("error: this torch sees no GPU; to try the steps on the CPU, pass --dry-run")

    machine = "a dry run on the CPU" if args.dry_run else torch.cuda.get_device_name()
    sections, outcomes = [f"# GPU check: {machine}, torch {torch.__version__}"], []
    args.report.parent.mkdir(parents=True, exist_ok=True)
    for step in (each for each in plan(args.dry_run) if each.name in args.steps):
        start = time.monotonic()
        outcome, output = run(step, args.patience, args.report.with_suffix(".log"))
        outcomes.append(outcome)
        heading = f"{step.name}: {outcome} ({time.monotonic() - start:.0f} s)"
        print(heading, flush=True)
        sections += [f"## {heading}", "\n".join(f"    {line}" for line in output.splitlines())]
        args.report.write_text("\n\n".join(sections) + "\n")
        if step.name == "build" and outcome != "passed":
            break
    args.report.with_suffix(".log").unlink(missing_ok=True)
    print(f"Wrote {args.report}")
    sys.exit(not set(outcomes) <= ({"passed", "skipped"} if args.dry_run else {"passed"}))


if __name__ == "__main__":
    main()
