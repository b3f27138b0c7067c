"""Builds voxel_layer, tests it on the GPU, runs compute-sanitizer and the benchmark, and reports.

It needs torch, numpy, pytest, ninja and nvcc, and no network. Tests that need more are skipped by
name. DIR/report.md is written again after each result, and DIR/log.txt has all of the output.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Sequence

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "scripts"))
import build_native  # noqa: E402

# The most valuable come first. Every test file with a `gpu` test must be under one of these.
TESTS = {
    "graph": ["tests/layers/test_static_branch.py"],
    "tests": ["tests/ops", "tests/sparse", "tests/standins"],
    "layers": ["tests/layers", "tests/cuda", "tests/native", "tests/export/test_graphs.py"],
    "model": ["tests/maps", "tests/cameras", "tests/tools/test_benchmark.py"],
}
DRY_RUN = "tests/ops/test_boxes.py", "tests/layers/test_lidar_branch.py"
SANITIZERS = ("memcheck", "initcheck", "racecheck", "synccheck")
SANITIZED = [
    ["tests/ops/test_every_kernel.py"],
    ["tests/ops", "-k", "every_backend_gives_the_reference"],
    ["tests/layers/test_static_branch.py", "-k", "too_many_sets_the_flag"],
]
ENCODER_OPS = ["encoder16", "step16"]  # in float32, spconv-triton compiles for minutes more
BENCHMARKS = [
    ["hard", "mean", "padded", "dynamic", "scatter", "branch", "branch16"],
    ["sample", "ball", "three_nn", "knn", "knn_all", "nms", "bev_pool", "splat"],
]
STEPS = ("build", "doctor", *TESTS, *SANITIZERS, "kernels", "benchmark")
CORES = len(os.sched_getaffinity(0))
BUILD_SECONDS, JOB_SECONDS = 300, 120
PYTEST = [sys.executable, "-m", "pytest", "-v", "--tb=short", "--show-capture=no"]
PYTEST += ["-p", "no:cacheprovider", "-p", "gpu_plugin"]
BENCHMARK = [sys.executable, "tools/benchmark.py", "--quick", "--seconds", "0.2"]
BENCHMARK += ["--workloads", "maptr", "centerpoint", "pillars", "second"]  # the rest need pyarrow


@dataclass
class Job:
    """One process. After a CUDA fault, all later tests in a process would fail too."""

    step: str
    name: str
    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    limit: float = JOB_SECONDS
    outcome: str = "waiting"
    output: str = ""
    seconds: float = 0

    @property
    def is_fault(self) -> bool:
        return self.outcome not in ("passed", "skipped", "waiting", "running")

    @property
    def counts(self) -> str:
        """pytest's totals, less what it was not asked to run."""
        totals = " ".join(re.findall(r"^=+ (.*) in [\d.]+s", self.output, re.MULTILINE))
        return ", ".join(re.findall(r"\d+ (?:passed|failed|skipped|errors?)", totals))


class Check:
    def __init__(self, out: Path, scratch: Path, patience: float, dry_run: bool) -> None:
        self.out, self.scratch, self.patience, self.dry_run = out, scratch, patience, dry_run
        self.jobs: list[Job] = []
        self.lock, self.started = threading.Lock(), time.monotonic()
        self.machine = "a dry run on the CPU" if dry_run else _describe_gpu()
        paths = [str(ROOT / "plugin"), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
        self.variables = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "PYTHONUNBUFFERED": "1",
            "OMP_WAIT_POLICY": "passive",
        }
        out.mkdir(parents=True, exist_ok=True)
        (out / "log.txt").write_text("")

    def run(self, jobs: Sequence[Job], at_once: int) -> None:
        self.jobs += jobs
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(self._run, jobs))

    def _run(self, job: Job) -> None:
        start, job.outcome = time.monotonic(), "running"
        self.write_report()
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            with subprocess.Popen(
                job.command,
                cwd=ROOT,
                env={**self.variables, **job.variables},
                stdout=log,
                stderr=log,
                start_new_session=True,
            ) as process:
                try:
                    outcome = "failed" if process.wait(job.limit * self.patience) else "passed"
                except subprocess.TimeoutExpired:
                    outcome = "timed out"
                    os.killpg(process.pid, signal.SIGKILL)
            log.seek(0)
            job.output, job.seconds = log.read(), time.monotonic() - start
        if outcome == "passed" and job.counts and "passed" not in job.counts:
            outcome = "skipped"
        job.outcome = outcome
        heading = f"{job.step}, {job.name}: {job.outcome} ({job.seconds:.0f} s)"
        with self.lock, open(self.out / "log.txt", "a") as everything:
            print(heading, flush=True)
            print(f"## {heading}", "$ " + " ".join(job.command), job.output, file=everything)
        self.write_report()

    def write_report(self) -> None:
        with self.lock:
            lines = [f"# GPU check: {self.machine}", ""]
            lines += [f"After {time.monotonic() - self.started:.0f} s.", ""]
            lines += ["| Step | Of | Outcome | Tests | Seconds |", "|---|---|---|---|---|"]
            for job in self.jobs:
                cells = job.step, job.name, job.outcome, job.counts, f"{job.seconds:.0f}"
                lines.append(f"| {' | '.join(cells)} |")
            for job in self.jobs:
                if job.is_fault or job.step in ("kernels", "benchmark"):
                    lines += ["", f"## {job.step}, {job.name}: {job.outcome}", ""]
                    lines += [f"    {line}" for line in job.output.splitlines()[-60:]]
            outputs = "\n".join(job.output for job in self.jobs)
            skipped = sorted(set(re.findall(r"^SKIPPED \[\d+\] (.+)", outputs, re.MULTILINE)))
            lines += ["", "## Skipped", "", *(f"- {each}" for each in skipped)]
            (self.out / "report.md").write_text("\n".join(lines) + "\n")


def _describe_gpu() -> str:
    import torch

    if not torch.cuda.is_available():
        sys.exit("error: this torch sees no GPU; to try the steps on the CPU, pass --dry-run")
    return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"


def build_job(dry_run: bool) -> Job:
    command = [sys.executable, "scripts/build_native.py", "--for-this-machine"]
    if dry_run:
        return Job("build", "voxel_layer", command, limit=BUILD_SECONDS)
    for_this_gpu = {"MMVOXEL_CUDA": "1", "TORCH_CUDA_ARCH_LIST": ""}
    return Job("build", "voxel_layer", [*command, "--lineinfo"], for_this_gpu, BUILD_SECONDS)


def test_jobs(step: str, files: Sequence[str], check: Check) -> list[Job]:
    """A dry run takes the CPU's twins of the GPU tests, in two files."""
    if check.dry_run:
        choice = ["-k", "cpu and not (fake or shuffled or cuda)"]
        files = [file for file in files if file in DRY_RUN]
    else:
        choice = ["-m", "gpu", f"--launched={check.scratch}"]
    return [Job(step, file, [*PYTEST, *choice, file], {"OMP_NUM_THREADS": "2"}) for file in files]


def sanitizer_jobs(tool: str) -> list[Job]:
    # torch and CUB probe the driver with calls that are meant to fail.
    wrapper = [_in_toolkit("compute-sanitizer"), "--error-exitcode=1", "--report-api-errors=no"]
    wrapper.append(f"--tool={tool}")
    if tool in ("racecheck", "synccheck"):
        wrapper += ["--kernel-name", "kns=mmvoxel"]
    # Each array gets an allocation of its own, or an overrun would land in memory that is ours.
    separate = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "MMVOXEL_SEPARATE_ARRAYS": "1"}
    return [
        Job(tool, tests[0], [*wrapper, *PYTEST, "-m", "gpu", *tests], separate)
        for tests in SANITIZED
    ]


def _in_toolkit(program: str) -> str:
    beside_nvcc = Path(build_native.find_nvcc() or "nvcc").resolve().parent
    found = shutil.which(program) or shutil.which(program, path=beside_nvcc)
    return found or sys.exit(f"error: {program} was not found; put it on PATH, or choose --steps")


def parallel_jobs(steps: Sequence[str], files: Sequence[str], check: Check) -> list[Job]:
    jobs = [Job("doctor", "self-test", [sys.executable, "-m", "mmvoxel", "doctor"])]
    for step, paths in TESTS.items():
        own = [file for path in paths for file in files if file.startswith(path)]
        files = [file for file in files if file not in own]
        jobs += test_jobs(step, own, check)
        if step == "graph" and not check.dry_run:  # these take longest, so they start early
            jobs += [job for tool in SANITIZERS if tool in steps for job in sanitizer_jobs(tool)]
    return [job for job in jobs if job.step in steps]


def benchmark_job(device: str, ops: Sequence[str]) -> Job:
    return Job("benchmark", " ".join(ops), [*BENCHMARK, "--device", device, "--ops", *ops])


def run_benchmark(check: Check) -> None:
    if check.dry_run:
        check.run([benchmark_job("cpu", ["dynamic"])], 1)
        return
    check.run([benchmark_job("cuda", ops) for ops in BENCHMARKS], 1)
    if importlib.util.find_spec("spconv_triton"):
        warm_up = [sys.executable, "-m", "benchmarks.triton_warm_up"]
        shares = [[*warm_up, str(share), str(CORES), *ENCODER_OPS] for share in range(CORES)]
        check.run([Job("warm-up", "spconv-triton", each) for each in shares], CORES)
    check.run([benchmark_job("cuda", [op]) for op in ENCODER_OPS], 1)


def run_steps(check: Check, steps: Sequence[str], only_files: Sequence[str]) -> None:
    paths = [path for step, paths in TESTS.items() if step != "graph" for path in paths]
    listing = Job("list", "GPU tests", [*PYTEST, "-qqq", "-m", "gpu", "--collect-only", *paths])
    first = [build_job(check.dry_run)] if "build" in steps else []
    if not only_files and set(TESTS) & set(steps):
        first.append(listing)
    check.run(first, 2)
    if any(job.is_fault for job in first if job.step == "build"):
        return
    if only_files:
        choice = [] if check.dry_run else ["-m", "gpu"]
        check.run([Job("tests", file, [*PYTEST, *choice, file]) for file in only_files], CORES)
        return
    files = re.findall(r"^(tests/\S+\.py): \d+$", listing.output, re.MULTILINE)
    check.run(parallel_jobs(steps, files, check), CORES)
    if "kernels" in steps and set(TESTS) <= set(steps) and not check.dry_run:
        command = [sys.executable, "tests/gpu_plugin.py", _in_toolkit("cuobjdump")]
        check.run([Job("kernels", "launched by a test", [*command, str(check.scratch)])], 1)
    if "benchmark" in steps:
        run_benchmark(check)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu_check", metavar="DIR")
    parser.add_argument("--dry-run", action="store_true", help="try the steps without a GPU")
    parser.add_argument("--patience", type=float, default=1, help="a factor on the time limits")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS, help="only these")
    parser.add_argument("--files", nargs="+", default=(), help="after the build, only these tests")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(args.out, Path(scratch), args.patience, args.dry_run)
        run_steps(check, args.steps, args.files)
    faults = [job for job in check.jobs if job.is_fault]
    for job in faults:
        print(f"{job.outcome}: {job.step}, {job.name}")
    print(
        f"{len(check.jobs) - len(faults)} of {len(check.jobs)} are sound; see {args.out}/report.md"
    )
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
