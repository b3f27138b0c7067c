"""Chooses the benchmark's cases and runs them."""

from __future__ import annotations

import contextlib
import functools
import warnings
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, Sequence

import torch
from torch import Tensor

from mmvoxel import ops
from mmvoxel.other_packages import patched

from . import contenders, measure
from .contenders import ENCODER_OPS, GPU_ONLY_OPS
from .detector_ops import DETECTOR_OPS
from .peers import ALONE, OURS, TORCH
from .point_ops import POINT_OPS
from .workloads import WORKLOADS, Workload, variants

BUSY = "busy core"  # another process takes one, as a data loader does


class Disagreement(Exception):
    """Our result is not that of an exact peer."""


def _on_one_thread(call: Callable[[], Any]) -> Any:
    """Only our kernels read this. Setting torch's own count takes longer than a small op."""
    with patched(torch, "get_num_threads", lambda: 1):
        return call()


@dataclass
class Row:
    op: str
    workload: str
    cloud: str
    threads: int
    milliseconds: dict[str, float]
    megabytes: dict[str, float | None]
    differing: list[str]  # the peers whose result is not ours

    @property
    def fastest_peer(self) -> str | None:
        peers = {name: time for name, time in self.milliseconds.items() if name != OURS}
        return min(peers, key=peers.__getitem__) if peers else None

    @property
    def speedup(self) -> float | None:
        peer = self.fastest_peer
        return self.milliseconds[peer] / self.milliseconds[OURS] if peer else None


@dataclass
class Suite:
    device: torch.device
    ops: Sequence[str]
    workloads: Sequence[str]
    simulated: bool
    seconds: float
    quick: bool  # only a lone cloud, on all threads
    disagreements: list[str] = field(default_factory=list)  # those cases are not timed

    def run(self) -> Iterator[Row]:
        threads = torch.get_num_threads()
        try:
            with torch.no_grad(), warnings.catch_warnings():
                warnings.simplefilter("ignore", ops.MaxVoxelsWarning)
                for op in self.ops:
                    for work in map(WORKLOADS.__getitem__, self.workloads):
                        for case in self._cases(op, work, threads):
                            try:
                                yield self._measure(op, work, *case, case[2] == threads)
                            except Disagreement as error:
                                self.disagreements.append(str(error))
        finally:
            torch.set_num_threads(threads)

    def _cases(self, op: str, work: Workload, threads: int) -> list[tuple[str, list[Tensor], int]]:
        if op in ENCODER_OPS and work.name != "maptr":
            return []
        if op in DETECTOR_OPS and work.name != DETECTOR_OPS[op][0]:
            return []
        if op in POINT_OPS and work.name != "second":
            return []
        if op in GPU_ONLY_OPS and self.device.type != "cuda":
            return []
        points = work.recording.simulate() if self.simulated else work.recording.load()
        cases = [("as is", [points], threads)]
        if self.quick:
            return cases
        if threads > 1 and self.device.type == "cpu":
            cases += [("as is", [points], 1), (BUSY, [points], threads)]
        if op in DETECTOR_OPS:
            return cases
        if op in POINT_OPS:
            return cases + [
                (*variant, threads)
                for variant in variants(points, work.grid).items()
                if variant[0] in ("shuffled", "10x points")
            ]
        if op in ENCODER_OPS and self.device.type == "cuda":
            cases.append(("batch of 4", [points.clone() for _ in range(4)], threads))
        if op not in ENCODER_OPS:
            cases.append(("batch of 8", [points.clone() for _ in range(8)], threads))
        if op not in ENCODER_OPS and work.name == "maptr":
            cases += [(*variant, threads) for variant in variants(points, work.grid).items()]
        return cases

    def _measure(
        self,
        op: str,
        work: Workload,
        cloud: str,
        clouds: list[Tensor],
        threads: int,
        with_memory: bool,
    ) -> Row:
        makers = contenders.OPS[op](work, [each.to(self.device) for each in clouds])
        calls = {name: make() for name, make in makers.items()}
        torch.set_num_threads(1 if op in ENCODER_OPS else threads)  # spconv's CPU scatter races
        ours, exactly = calls[OURS](), op in ("hard", "dynamic")
        differing = [
            name for name, call in calls.items() if not measure.agree(ours, call(), exactly)
        ]
        # With every point in one voxel, torch's float32 sum drifts. Its sampling has other ties.
        is_excused = op == "sample" or (cloud == "one voxel" and not exactly)
        if OURS in differing or ({TORCH, "scipy", "eager"} & {*differing} and not is_excused):
            raise Disagreement(f"{op} on {work.name}, {cloud}: mmvoxel and {differing} disagree")
        del ours
        torch.set_num_threads(threads)
        if cloud == BUSY:
            calls = {OURS: calls[OURS], ALONE: functools.partial(_on_one_thread, calls[OURS])}
        with measure.busy_process() if cloud == BUSY else contextlib.nullcontext():
            milliseconds = measure.median_milliseconds(calls, self.device, self.seconds)
        row = Row(op, work.name, cloud, threads, milliseconds, {}, differing)
        for name in filter(None, (OURS, row.fastest_peer)) if with_memory and cloud != BUSY else ():
            row.megabytes[name] = measure.working_megabytes(makers[name], self.device)
        return row
