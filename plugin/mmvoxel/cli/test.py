"""`mmvoxel test`: scores a checkpoint on the config's test split, and writes its predictions."""

from __future__ import annotations

import argparse

from .common import add_config_options, add_process_options, add_settings, flags_from, positive

TASKS = ("lidar_det", "lidar_seg", "mono_det", "multi-view_det", "multi-modality_det")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="the config: a file, mmvoxel::PATH or mmdet3d::PATH")
    parser.add_argument("checkpoint", help="the trained weights")
    add_config_options(parser, alias=False)
    add_settings(
        parser, "--options", "the same as --cfg-options, or as --eval-options with mmdet3d 1.0"
    )
    parser.add_argument(
        "--work-dir", help="the folder for the results (default: the checkpoint's folder)"
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="the file for the predictions: .json for a map model, or else .pkl",
    )
    parser.add_argument("--format-only", action="store_true", help="write results, do not score")
    parser.add_argument(
        "--eval", nargs="+", metavar="METRIC", help="the metrics to compute (default: the config's)"
    )
    parser.add_argument("--show-dir", metavar="DIR", help="draw samples into DIR")
    parser.add_argument(
        "--show-count",
        type=positive,
        help="how many of a map model's samples to draw (default: 50)",
    )
    parser.add_argument("--score-thr", type=float, help="the lowest score to draw (default: 0.3)")
    add_process_options(parser)
    parser.add_argument("--gpu-collect", action="store_true", help="no effect")
    parser.add_argument("--tmpdir", help="no effect: results travel through torch.distributed")

    mmdet3d = parser.add_argument_group("for mmdet3d's models, as in its own test.py")
    add_settings(mmdet3d, "--eval-options", "options of the metric")
    mmdet3d.add_argument("--fuse-conv-bn", action="store_true", help="fold norms into convolutions")
    mmdet3d.add_argument("--show", action="store_true", help="draw in a window")
    mmdet3d.add_argument("--task", choices=TASKS, help="what to draw; needs mmdet3d 1.1 or later")
    mmdet3d.add_argument("--wait-time", type=float, help="the seconds that --show waits")
    mmdet3d.add_argument("--tta", action="store_true", help="use the config's tta_model")


def run(args: argparse.Namespace) -> None:
    from .. import distributed
    from ..task import TestFlags
    from ..train.commands import test
    from ..train.config import load_for_testing
    from ..train.overrides import parse_options

    flags = flags_from(args, TestFlags)
    flags.eval_options = parse_options(args.eval_options)
    record = load_for_testing(args.config, args.cfg_options, args.data_root, flags, args.options)
    device = distributed.start(args.launcher, args.gpu_id, record.process_group)
    test(record, args.checkpoint, flags, device)
