"""Checks and times the stand-ins' cases, and gives their table."""

from __future__ import annotations

import importlib
import pkgutil
import warnings
from pathlib import Path
from typing import Iterator, Sequence

import torch

from .. import measure
from ..peers import OURS
from . import Case

HEAD = "| Stand-in | Size | mmvoxel | Fastest peer | Speed-up | MB, ours / peer's | Growth |"


def every_case() -> list[Case]:
    names = (each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]))
    files = [importlib.import_module(f"{__package__}.{name}") for name in names]
    return [case for file in files for case in getattr(file, "CASES", ())]


def _digits(value: float | None) -> str:
    return "?" if value is None else f"{float(f'{value:.3g}'):g}"


def _lines(case: Case, device: torch.device, seconds: float, quick: bool) -> Iterator[str]:
    """A star marks a peer whose result is not ours. Growth is that of our time and memory."""
    ours: dict[str, tuple[float, float | None]] = {}
    for label, size in list(case.sizes.items())[: 1 if quick else None]:
        torch.manual_seed(0)
        makers = case.contenders(size, device)
        calls = {name: make() for name, make in makers.items()}
        result = calls[OURS]()
        differing = [name for name, x in calls.items() if not measure.agree(result, x(), False)]
        del result
        times = measure.median_milliseconds(calls, device, seconds)
        peer = min(times.keys() - {OURS}, key=times.__getitem__, default=None)
        memory = [measure.working_megabytes(makers[x], device) for x in filter(None, (OURS, peer))]
        ours[label] = times[OURS], memory[0]
        cells = [case.name, label, _digits(times[OURS]), "", "", "", ""]
        if peer:
            cells[3] = f"{peer}, {_digits(times[peer])}{'*' if peer in differing else ''}"
            cells[4] = f"{times[peer] / times[OURS]:.1f}x"
        cells[5] = " / ".join("?" if x is None else f"{x:.0f}" for x in memory)
        if label.startswith("10x "):
            before, megabytes = ours[label[4:]]
            cells[6] = f"{times[OURS] / before:.1f}x"
            if megabytes and memory[0] and megabytes >= 1:
                cells[6] += f", {memory[0] / megabytes:.1f}x"
        yield f"| {' | '.join(cells)} |"


def run(names: Sequence[str], device: torch.device, seconds: float, quick: bool) -> Iterator[str]:
    """Of the cases whose names begin with one of these, or of all."""
    yield HEAD
    yield "|---" * (HEAD.count("|") - 1) + "|"
    for case in every_case():
        if not case.name.startswith(tuple(names) or ""):
            continue
        try:
            with torch.no_grad(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield from _lines(case, device, seconds, quick)
        except ImportError as error:
            yield f"| {case.name} | needs {error.name} | | | | | |"
