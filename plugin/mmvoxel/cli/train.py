"""`mmvoxel train`: trains a map model or any config of mmdet3d, on the runner that it is for."""

from __future__ import annotations

import argparse

from .common import add_config_options, add_process_options, flags_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="the config: a file, mmvoxel::PATH or mmdet3d::PATH")
    add_config_options(parser)
    parser.add_argument(
        "--work-dir", help="the folder for logs and checkpoints (default: work_dirs/CONFIG)"
    )
    parser.add_argument(
        "--resume",
        "--resume-from",
        "--auto-resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue from a checkpoint (default: the last undamaged one in the work folder)",
    )
    parser.add_argument(
        "--load-from", metavar="CHECKPOINT", help="start a new run from the weights that fit"
    )
    parser.add_argument("--no-validate", action="store_true", help="do not score between epochs")
    parser.add_argument("--amp", action="store_true", help="train in mixed precision")
    parser.add_argument(
        "--auto-scale-lr",
        "--autoscale-lr",
        action="store_true",
        help="scale the learning rate by the total batch size",
    )
    parser.add_argument(
        "--sync-bn",
        "--sync_bn",
        choices=("none", "torch", "mmcv"),
        help="share batch-norm statistics between the processes",
    )
    add_process_options(parser)
    parser.add_argument(
        "--diff-seed",
        action="store_true",
        help="has no effect, since each process always has its own seed",
    )
    parser.add_argument(
        "--gpus",
        type=int,
        choices=[1],
        help="the number of GPUs; to use several, start with torchrun",
    )


def run(args: argparse.Namespace) -> None:
    from .. import distributed
    from ..train.commands import train
    from ..train.config import load_for_training
    from ..train.run import TrainFlags

    flags = flags_from(args, TrainFlags)
    record = load_for_training(args.config, args.cfg_options, args.data_root, flags)
    train(record, distributed.start(args.launcher, args.gpu_id, record.process_group))
