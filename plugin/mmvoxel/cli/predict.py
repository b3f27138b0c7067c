"""`mmvoxel predict`: writes the polylines of unlabelled clouds, as JSON and as pictures."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from ..errors import InputError, OutputError
from ..io.files import replacing
from ..io.points import find_point_files
from .common import add_config_options, add_reader_options, reader_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config")
    parser.add_argument("checkpoint")
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="point files or folders"
    )
    parser.add_argument("--out-dir", type=Path, default=Path("predictions"), metavar="DIR")
    parser.add_argument(
        "--score-thr", type=float, default=0.3, help="the least score (default: 0.3)"
    )
    add_reader_options(parser)
    add_config_options(parser, data_root=False)


def run(args: argparse.Namespace) -> None:
    from ..predict import MapPredictor

    by_name: dict[str, Path] = {}
    for file in find_point_files(*args.files):
        if by_name.setdefault(file.stem, file) != file:
            raise InputError(
                f"{by_name[file.stem]} and {file} would both be written as {file.stem}.json; "
                "predict them into different folders"
            )
    predictor = MapPredictor(args.config, args.checkpoint, options=args.cfg_options)
    for name, file in by_name.items():
        out = args.out_dir / f"{name}.json"
        if out.exists() and not out.read_bytes().startswith(b'{"sample_token"'):
            raise OutputError(f"{out} is there and is no prediction; choose another --out-dir")
        picture = args.out_dir / f"{name}.png"
        vectors = predictor(file, picture, args.score_thr, **reader_options(args))
        with replacing(out) as partial:
            partial.write_text(json.dumps({"sample_token": name, "vectors": vectors}))
        print(f"{file}: {len(vectors)} polylines; wrote {out} and {picture.name}")
