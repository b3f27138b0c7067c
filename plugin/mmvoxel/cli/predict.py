"""`mmvoxel predict`: writes unlabelled frames' polylines or boxes, as JSON and as pictures."""

from __future__ import annotations

import argparse
from pathlib import Path

from .common import (
    add_config_options,
    add_projection_options,
    add_recording_options,
    recording_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="the config: a file, mmvoxel::PATH or mmdet3d::PATH")
    parser.add_argument("checkpoint", help="the trained weights")
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="point files, folders, bags or indexes"
    )
    parser.add_argument(
        "--out-dir",
        type=Path,
        default=Path("predictions"),
        metavar="DIR",
        help="the folder for the results (default: predictions)",
    )
    parser.add_argument(
        "--score-thr", type=float, default=0.3, help="the lowest score to keep (default: 0.3)"
    )
    parser.add_argument("--no-pictures", action="store_true", help="write only the JSON files")
    parser.add_argument(
        "--merged",
        action="store_true",
        help="each file holds merged sweeps, with the time lag in seconds as its fifth column",
    )
    parser.add_argument(
        "--geojson", type=Path, metavar="FILE", help="also write all polylines in the map's frame"
    )
    add_projection_options(parser)
    add_recording_options(parser)
    add_config_options(parser, data_root=False)


def run(args: argparse.Namespace) -> None:
    from ..errors import InputError
    from ..io.bags import join_parts
    from ..maps.task import MapTask
    from ..maps.world_lines import check_geojson, check_geojson_name, writing_geojson
    from ..predict import load_predictor
    from ..progress import say, warn_unused
    from ..workflow.prediction_files import name_outputs, write_predictions

    options = recording_options(args)
    if args.geojson:
        check_geojson_name(args.geojson)
    predictor = load_predictor(args.config, args.checkpoint, None, args.cfg_options)
    if args.geojson and not isinstance(predictor.task, MapTask):
        raise InputError("--geojson is for a map model; a frame's JSON has its boxes and its pose")
    sources = [
        predictor.frames_in(path, args.merged, needs_world=bool(args.geojson), **options)
        for path in join_parts(args.files)
    ]
    if options.keys() & {"origin", "projection"} and not any(x.posed() for x in sources):
        raise InputError("--origin and --projection place poses on the Earth, but there are none")
    draws = not args.no_pictures
    places = name_outputs(sources, args.out_dir, draws)
    if args.geojson:
        check_geojson(args.geojson, sources)
    with writing_geojson(args.geojson, sources) as add_posed:
        unplaced = write_predictions(
            predictor, places, args.out_dir, args.score_thr, args.merged, draws, add_posed
        )
    if args.geojson:
        warn_unused(args.geojson, "these frames have no pose, and are left out", unplaced)
        say(f"Wrote {args.geojson}")
