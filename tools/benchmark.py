"""Checks mmvoxel's results, then times it in turn with every peer that is installed.

Real clouds are read from the folder that MMVOXEL_DATA names; without them, points are simulated.
"""

import argparse
import sys
from pathlib import Path
from typing import Iterable

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from benchmarks import (
    contenders,
    exported_model,
    functions,
    minkunet,
    report,
    suite,
    text_files,
    workloads,
)
from benchmarks.stand_ins import table as stand_ins


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    ops, names = list(contenders.OPS), list(workloads.WORKLOADS)
    parser.add_argument("--ops", nargs="+", choices=ops, default=ops)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--seconds", type=float, default=0.4, help="for each contender in a case")
    parser.add_argument(
        "--quick",
        action="store_true",
        help="only a lone cloud, on all threads; for --minkunet, a quarter of it",
    )
    parser.add_argument("--simulated", action="store_true", help="even if there is real data")
    parser.add_argument("--chart", type=Path, metavar="PNG", help="draw the chart here")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--onnx",
        nargs=3,
        metavar=("CONFIG", "CHECKPOINT", "FILE"),
        help="instead, time an exported lidar model in onnxruntime beside the eager one",
    )
    instead.add_argument(
        "--job",
        nargs="*",
        type=Path,
        metavar="CHECKOUT",
        help="instead, time training, loading, predicting and the demo, also in a built CHECKOUT",
    )
    instead.add_argument("--commands", action="store_true", help="instead, time each command")
    instead.add_argument(
        "--bag", action="store_true", help="instead, time those that convert a drive"
    )
    instead.add_argument("--csv", action="store_true", help="instead, time reading long CSV files")
    instead.add_argument(
        "--functions", action="store_true", help="instead, time each op, layer and reader"
    )
    instead.add_argument(
        "--minkunet", action="store_true", help="instead, time a MinkUNet34 through each front end"
    )
    instead.add_argument(
        "--stand-ins",
        nargs="*",
        metavar="NAME",
        help="instead, time the stand-ins for other projects' ops, or those whose names begin so",
    )
    args = parser.parse_args()
    if args.stand_ins is not None:
        device = torch.device(args.device)
        return _show(stand_ins.run(args.stand_ins, device, args.seconds, args.quick))
    if args.job is not None:
        from benchmarks import job  # these two need the extras

        return _show(job.run(args.job))
    if args.commands or args.bag:
        from benchmarks import commands

        return _show(commands.run(commands.ON_RECORDINGS if args.bag else commands.EVERY))
    if args.csv:
        return _show(text_files.run())

    has_data = all(workloads.WORKLOADS[name].recording.is_present for name in args.workloads)
    simulated = args.simulated or not has_data
    if args.functions:
        return _show(functions.run(simulated, args.seconds))
    if args.minkunet:
        sweep = workloads.WORKLOADS["second"].recording
        points = sweep.simulate() if simulated else sweep.load()
        if args.quick:  # the quarter that lies ahead
            points = points[points[:, 1].abs() < points[:, 0]]
        return _show(minkunet.run(points.to(args.device), args.seconds))
    if args.onnx:
        config, checkpoint, file = args.onnx
        return _show(exported_model.run(config, checkpoint, file, simulated, args.seconds))
    cases = suite.Suite(
        torch.device(args.device), args.ops, args.workloads, simulated, args.seconds, args.quick
    )
    print(report.describe(cases), report.table_head(), sep="\n\n")
    rows = []
    for row in cases.run():
        rows.append(row)
        print(report.table_line(row), flush=True)
    if any(row.differing for row in rows):
        print("\n* This peer's result differs from the exact one.")
    if args.chart and any(row.speedup for row in rows):
        report.draw_chart(rows, report.describe(cases), args.chart)
    if cases.disagreements:
        sys.exit("\n".join(cases.disagreements))


if __name__ == "__main__":
    main()
