"""Scores a checkpoint on the config's test split, which by default is `val`."""

import argparse
from pathlib import Path

from mmvoxel.cli.common import add_config_options, add_process_options, positive, run_command


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("checkpoint")
    add_config_options(parser)
    parser.add_argument("--work-dir", help="for the JSON files (default: the checkpoint's folder)")
    parser.add_argument("--out", metavar="FILE", help="the results JSON (default: results.json)")
    parser.add_argument("--format-only", action="store_true", help="write results, do not score")
    parser.add_argument("--eval", nargs="+", choices=["chamfer", "mAP"], help="the only metric")
    parser.add_argument("--show-dir", metavar="DIR", help="draw samples from above into DIR")
    parser.add_argument("--show-count", type=positive, default=50, help="how many (default: 50)")
    parser.add_argument("--score-thr", type=float, default=0.3, help="the least score to draw")
    add_process_options(parser)
    parser.add_argument("--gpu-collect", action="store_true", help="no effect")
    parser.add_argument("--tmpdir", help="no effect: results travel through torch.distributed")
    args = parser.parse_args()
    if args.out and not args.out.endswith(".json"):
        parser.error(f"--out is {args.out}, but results are written as MapTR's .json")
    return args


def main() -> None:
    args = parse_arguments()
    from tqdm import tqdm

    from mmvoxel.diagnostics.pictures import draw_scene, file_name_for
    from mmvoxel.engine import checkpoints, distributed
    from mmvoxel.engine.config import build_dataset, build_model
    from mmvoxel.engine.evaluation import evaluation_loader, predict_dataset
    from mmvoxel.hosts.config import load_map_config
    from mmvoxel.maps import devices, evaluation, results

    config = load_map_config(args.config, args.cfg_options, args.data_root)
    dataset, model = build_dataset(config, "test"), build_model(config)
    checkpoints.load_weights(model, args.checkpoint)
    if args.deterministic:
        devices.make_deterministic()
    model.to(distributed.start(args.launcher, args.gpu_id))
    is_first = distributed.rank() == 0
    loader = evaluation_loader(dataset, config.data.workers_per_gpu, model.device)
    found = predict_dataset(model, tqdm(loader, "Predicting", disable=not is_first))
    distributed.stop()
    if not is_first:
        return

    folder = Path(args.work_dir or Path(args.checkpoint).parent)
    out = Path(args.out or folder / "results.json")
    results.write_results(out, [(each.token, each.predicted) for each in found], model.classes)
    truths = [(each.token, each.truth) for each in found]
    results.write_truths(out.with_name(f"{out.stem}_gt.json"), truths, model.classes)
    print(f"Wrote {out} and {out.stem}_gt.json")
    for each in tqdm(found[: args.show_count], "Drawing") if args.show_dir else ():
        draw_scene(
            Path(args.show_dir, file_name_for(each.token, ".png")),
            dataset.points_of(dataset.sample(each.position)),
            model.point_cloud_range,
            model.classes,
            truth=each.truth,
            predicted=each.predicted,
            score_thr=args.score_thr,
            title=each.token,
        )
    if not args.format_only:
        print(evaluation.score(found, model.classes, model.head.dims).table())


if __name__ == "__main__":
    run_command(main)
