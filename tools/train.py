"""Trains a map model, with mmcv's runner or mmengine's, whichever the config is written for."""

import argparse
from pathlib import Path

from mmvoxel.cli.common import add_config_options, add_process_options, run_command


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    add_config_options(parser)
    parser.add_argument("--work-dir", help="for logs and checkpoints (default: work_dirs/CONFIG)")
    parser.add_argument(
        "--resume",
        "--resume-from",
        "--auto-resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="go on from a checkpoint; by default, the last whole one in the work folder",
    )
    parser.add_argument("--no-validate", action="store_true")
    parser.add_argument("--amp", action="store_true", help="train in mixed precision")
    parser.add_argument(
        "--auto-scale-lr",
        "--autoscale-lr",
        action="store_true",
        help="scale the learning rate by the total batch size",
    )
    add_process_options(parser)
    parser.add_argument("--diff-seed", action="store_true", help="no effect: ranks always differ")
    parser.add_argument("--gpus", type=int, choices=[1], help="for more, use tools/dist_train.sh")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    from mmvoxel.engine import distributed
    from mmvoxel.engine.train import Run
    from mmvoxel.hosts.config import load_map_config
    from mmvoxel.hosts.training import train

    config = load_map_config(args.config, args.cfg_options, args.data_root)
    if args.amp:
        config.model.mixed_precision = True
    run = Run(
        work_dir=args.work_dir or config.get("work_dir") or f"work_dirs/{Path(args.config).stem}",
        device=distributed.start(args.launcher, args.gpu_id),
        resume=args.resume,
        validate=not args.no_validate,
        seed=args.seed,
        deterministic=args.deterministic,
        scale_lr=args.auto_scale_lr,
    )
    train(config, run)
    distributed.stop()


if __name__ == "__main__":
    run_command(main)
