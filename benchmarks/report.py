"""The benchmark's table and chart."""

from __future__ import annotations

import platform
import re
from pathlib import Path
from typing import Sequence

import torch

from .peers import ALONE, OURS, TORCH
from .suite import Row, Suite

NAMES = (OURS, "mmcv", "spconv", "triton", "numba", "fpsample", "scipy", TORCH, "eager", ALONE)
COLOURS = (
    "#d55e00",
    "#0072b2",
    "#56b4e9",
    "#cc79a7",
    "#009e73",
    "#e69f00",
    "#f0e442",
    "#999999",
    "#000000",
)
COLUMNS = ("op", "workload", "cloud", "threads", *NAMES, "speed-up", "MB, ours / peer's")
WIDTHS = (9, 11, 10, 7, 7, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 17)
CHARTED_FIRST = ("hard", "mean", "dynamic", "encoder")  # the README's headlines


def describe(suite: Suite) -> str:
    if suite.device.type == "cuda":
        machine = torch.cuda.get_device_name(suite.device)
    else:
        cpuinfo = Path("/proc/cpuinfo")
        found = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
        machine = found[1] if found else platform.machine()
    points = "simulated" if suite.simulated else "real"
    return f"{machine}, torch {torch.__version__}, {points} points; median milliseconds a call"


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.ljust(width) for cell, width in zip(cells, WIDTHS)) + " |"


def table_head() -> str:
    return _line(COLUMNS) + "\n" + _line(["-" * width for width in WIDTHS])


def table_line(row: Row) -> str:
    """A star marks a peer whose result is not the exact one."""
    times = [
        f"{float(f'{row.milliseconds[name]:.3g}'):g}{'*' * (name in row.differing)}"
        if name in row.milliseconds
        else ""
        for name in NAMES
    ]
    memory = " / ".join("?" if size is None else f"{size:.0f}" for size in row.megabytes.values())
    speedup = f"{row.speedup:.1f}x" if row.speedup else ""
    return _line([row.op, row.workload, row.cloud, str(row.threads), *times, speedup, memory])


def draw_chart(rows: Sequence[Row], title: str, path: Path) -> None:
    """A panel for each of four ops, which fit a page, on a lone cloud and all threads."""
    from matplotlib.figure import Figure

    threads = max(row.threads for row in rows)
    rows = [row for row in rows if row.cloud == "as is" and row.threads == threads and row.speedup]
    by_op = {row.op: [each for each in rows if each.op == row.op] for row in rows}
    by_op = dict(sorted(by_op.items(), key=lambda each: each[0] not in CHARTED_FIRST)[:4])
    figure = Figure(figsize=(2.6 * max(len(by_op), 3), 3.8), layout="constrained")
    bars = {}
    for axes, (op, cases) in zip(figure.subplots(1, len(by_op), squeeze=False)[0], by_op.items()):
        for at, row in enumerate(cases):
            present = [name for name in NAMES if name in row.milliseconds]
            for place, name in enumerate(present):
                y, colour = at + 0.17 * (place - (len(present) - 1) / 2), COLOURS[NAMES.index(name)]
                bars[name] = axes.barh(y, row.milliseconds[name], 0.16, color=colour)
                if name == OURS and row.speedup:
                    axes.bar_label(bars[name], [f"{row.speedup:.1f}x"], padding=3, fontsize=9)
        axes.set_yticks(range(len(cases)), [row.workload for row in cases])
        axes.set(title=op, xlabel="ms", ylim=(len(cases) - 0.4, -0.6))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(bars.values(), bars.keys(), loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(f"{title}, {threads} threads", fontsize=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
