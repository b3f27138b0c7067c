"""Compiles one share of spconv-triton's kernels into Triton's cache, so that cores can divide them.

Usage: python -m benchmarks.triton_warm_up SHARE SHARES OP...

One process would compile for many minutes. The benchmark still tunes over all of them.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

import torch

from .contenders import OPS
from .workloads import WORKLOADS


def main(share: int, shares: int, ops: list[str]) -> None:
    tuner = importlib.import_module("triton.runtime.autotuner").Autotuner

    def own_share(self: Any, arguments: Any) -> list[Any]:
        self.cache_results = False
        return self.configs[share::shares] or self.configs[:1]

    def run_once(self: Any, call: Any, **options: Any) -> list[float]:
        call()
        return [0.0] * 3

    tuner.prune_configs, tuner.do_bench = own_share, run_once
    work = WORKLOADS["maptr"]
    points = work.recording.load() if work.recording.is_present else work.recording.simulate()
    with torch.no_grad():
        for op in ops:
            OPS[op](work, [points.cuda()])["triton"]()()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
