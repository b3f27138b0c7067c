"""Writes the tables of projects.md from projects.json, and records new runs there.

With no project, it only writes the tables.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import platform
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from typing import TypedDict

from mmvoxel.other_packages import installed_version

RECORDS, PAGE = (Path(__file__).with_name(f"projects.{suffix}") for suffix in ("json", "md"))
STAGES = "convert", "train", "test"
_LOSS = r"\s(?:loss|total)(?:: |=)(-?(?:[\d.]+(?:e[+-]?\d+)?|nan|inf))"
_SCORE = r"\b(?:NDS|mAP|mIoU|AP)\w*'?(?: of \d+ samples)?(?::| =) *(?:np\.float64\()?(?:\d|nan)"
_FAILURE = r"^(?:\[rank\d+\]: )?Traceback|^exit status"


class Result(TypedDict):
    device: str
    python: str
    torch: str
    mmcv: str | None
    last_loss: float | None
    saves: bool
    scores: bool
    failed_stage: str | None


class Project(TypedDict):
    repository: str
    commit: str
    packages: list[str]
    config: str
    commands: dict[str, list[str]]  # by stage, what follows `mmvoxel run`
    result: Result


def _as_one_rank() -> dict[str, str]:
    """What a launcher would set, since many of the scripts run only under one."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host, port = probe.getsockname()
    ranks = dict(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    return dict(ranks, MASTER_ADDR=host, MASTER_PORT=str(port), MASTER_HOST=f"{host}:{port}")


def run(name: str, project: Project, args: argparse.Namespace) -> None:
    """Leaves a log for each stage, up to the first that fails."""
    work = args.out.resolve() / name
    if work.exists():
        sys.exit(f"{work} is left from another run; remove it, or give another --out")
    work.mkdir(parents=True)
    launch = [sys.executable, "-m", "mmvoxel", "run", *(["--cpu"] if args.cpu else [])]
    places = dict(config=args.config or project["config"], work=work)
    for stage in STAGES:
        with open(args.out / f"{name}.{stage}.log", "w") as log:
            for command in project["commands"].get(stage, ()):
                words = [word.format(**places) for word in shlex.split(command)]
                status = subprocess.call(
                    [*launch, *words],
                    cwd=args.checkout,
                    env={**os.environ, **_as_one_rank()},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
                if status:
                    print(f"\nexit status {status}", file=log)
                    return


def read_result(name: str, project: Project, out: Path, device: str) -> Result:
    """Claims only what the logs and the files show."""
    logs, failed, last_written = {}, None, 0.0
    for stage in (each for each in STAGES if each in project["commands"]):
        log = out / f"{name}.{stage}.log"
        if not log.exists() or log.stat().st_mtime < last_written:
            sys.exit(f"{log} is missing, or is left from an earlier run; run {name} again")
        logs[stage], last_written = log.read_text(errors="replace"), log.stat().st_mtime
        if re.search(_FAILURE, logs[stage], re.MULTILINE):
            failed = stage
            break
    losses = [float(each) for each in re.findall(_LOSS, logs.get("train", ""))]
    scored = logs.get("train", "") + logs.get("test", "")
    return Result(
        device=device,
        python=platform.python_version(),
        torch=str(installed_version("torch")).partition("+")[0],
        mmcv=installed_version("mmcv") if "mmcv" in str(project["packages"]) else None,
        last_loss=losses[-1] if losses and math.isfinite(losses[-1]) else None,
        saves=any(each.suffix in (".pth", ".ckpt") for each in (out / name).rglob("*")),
        scores=not failed and bool(re.search(_SCORE, scored)),
        failed_stage=failed,
    )


def _result_row(name: str, project: Project) -> list[str]:
    result, address = project["result"], f"https://github.com/{project['repository']}"
    done = result["last_loss"] is not None, result["saves"], result["scores"]
    otherwise = f"no: `{result['failed_stage']}` fails" if result["failed_stage"] else "not run"
    return [
        f"[{name}]({address})",
        f"`{project['commit']}`",
        result["mmcv"] or "none",
        f"{result['device']}, torch {result['torch']}, Python {result['python']}",
        *("yes" if each else otherwise for each in done),
    ]


def _table(header: str, rows: list[list[str]]) -> str:
    columns = header.split(", ")
    return "".join(f"| {' | '.join(x)} |\n" for x in (columns, ["---"] * len(columns), *rows))


def page(projects: dict[str, Project]) -> str:
    """The page as it is, with each table made afresh."""
    results = [_result_row(*each) for each in projects.items()]
    set_ups = [[k, f"`{x['config']}`", ", ".join(x["packages"])] for k, x in projects.items()]
    tables = {
        "| Project | Commit": _table(
            "Project, Commit, mmcv, Run on, Trains, Saves, Scores", results
        ),
        "| Project | Config": _table("Project, Config, Packages", set_ups),
    }
    text = PAGE.read_text()
    for start, table in tables.items():
        (old,) = re.findall(rf"^{re.escape(start)}.*\n(?:\|.*\n)*", text, re.MULTILINE)
        text = text.replace(old, table)
    return text


def main() -> None:
    projects: dict[str, Project] = json.loads(RECORDS.read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", nargs="?", choices=projects)
    parser.add_argument("checkout", nargs="?", help="without it, reads the logs of an earlier run")
    parser.add_argument("--config", help="in place of the project's own, relative to the checkout")
    parser.add_argument("--cpu", action="store_true", help="as for `mmvoxel run`")
    parser.add_argument("--out", type=Path, default=Path("build/projects"), help="for the logs")
    args = parser.parse_args()
    if args.project:
        project = projects[args.project]
        if args.checkout:
            run(args.project, project, args)
        project["result"] = read_result(
            args.project, project, args.out, "CPU" if args.cpu else "GPU"
        )
        print(args.project, project["result"])
        RECORDS.write_text(json.dumps(projects, indent=2) + "\n")
    PAGE.write_text(page(projects))


if __name__ == "__main__":
    main()
