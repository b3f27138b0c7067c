"""Builds voxel_layer, tests it on the GPU, runs compute-sanitizer and the benchmark, and reports.

It needs torch, numpy, pytest and nvcc, and no network. It stops within 8 minutes.
"""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch

ROOT = Path(__file__).resolve().parents[1]
SANITIZERS = ("memcheck", "initcheck", "racecheck")
SANITIZED_TESTS = "tests/ops/test_every_kernel.py"
REPORTED_LINES = 80


class Step(NamedTuple):
    name: str
    command: list[str]
    seconds: int  # its limit; together they stay under 8 minutes
    variables: tuple[tuple[str, str], ...] = ()


def find_sanitizer() -> str:
    nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
    folders = [os.environ["PATH"], f"{os.environ.get('CUDA_HOME')}/bin", str(nvcc.parent)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders)) or "compute-sanitizer"


def plan(dry_run: bool) -> list[Step]:
    """A dry run has the same steps, on the CPU and cut short."""
    python = sys.executable
    build: tuple[tuple[str, str], ...] = ()
    pytest = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    # Only these folders run without the `maps` extra.
    tests = [*pytest, "tests/ops", "tests/layers", "-m", "gpu"]
    benchmark = [python, "tools/benchmark.py", "--quick", "--seconds", "0.2", "--device"]
    if dry_run:
        tests, benchmark = [*tests, "-rs"], [*benchmark, "cpu", "--ops", "dynamic"]
        sanitized = [("sanitized tests", [*pytest, SANITIZED_TESTS])]
    else:
        major, minor = torch.cuda.get_device_capability()
        build = (("TORCH_CUDA_ARCH_LIST", f"{major}.{minor}"), ("MMVOXEL_CUDA", "1"))
        benchmark.append("cuda")
        wrapper = [find_sanitizer(), "--error-exitcode", "1", "--tool"]
        sanitized = [
            (tool, [*wrapper, tool, *pytest, SANITIZED_TESTS, "-m", "gpu"]) for tool in SANITIZERS
        ]
    # With torch's cache, an overrun would land in memory that the sanitizer takes for ours.
    uncached = (("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),)
    return [
        Step("build", [python, "scripts/build_native.py"], 70, build),
        Step("doctor", [python, "-m", "mmvoxel", "doctor"], 30),
        Step("tests", tests, 150),
        *(Step(name, command, 50, uncached) for name, command in sanitized),
        Step("benchmark", benchmark, 70),
    ]


def run(step: Step, patience: float) -> tuple[str, str]:
    """The outcome and the output."""
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "plugin"), **dict(step.variables)}
    if not shutil.which(step.command[0]):
        return "not run", f"{step.command[0]} was not found; install it, or set CUDA_HOME"
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            step.command, cwd=ROOT, env=variables, stdout=log, stderr=log, start_new_session=True
        )
        try:
            outcome = "failed" if process.wait(step.seconds * patience) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "timed out"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return outcome, log.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu_check.md", metavar="FILE")
    parser.add_argument("--dry-run", action="store_true", help="try the steps without a GPU")
    parser.add_argument("--patience", type=float, default=1, help="a factor on the time limits")
    args = parser.parse_args()
    if not (args.dry_run or torch.cuda.is_available()):
        sys.exit("error: this torch sees no GPU; to try the steps on the CPU, pass --dry-run")

    machine = "a dry run on the CPU" if args.dry_run else torch.cuda.get_device_name()
    sections, outcomes = [f"# GPU check: {machine}, torch {torch.__version__}"], []
    args.report.parent.mkdir(parents=True, exist_ok=True)
    for step in plan(args.dry_run):
        start = time.monotonic()
        outcome, output = run(step, args.patience)
        outcomes.append(outcome)
        heading = f"{step.name}: {outcome} ({time.monotonic() - start:.0f} s)"
        print(heading, flush=True)
        lines = [" ".join(step.command), *output.splitlines()[-REPORTED_LINES:]]
        sections += [f"## {heading}", "\n".join(f"    {line}" for line in lines)]
        args.report.write_text("\n\n".join(sections) + "\n")
        if step.name == "build" and outcome != "passed":
            break
    print(f"Wrote {args.report}")
    sys.exit(set(outcomes) != {"passed"})


if __name__ == "__main__":
    main()
