"""Writes the predictions for many files into a folder, and replaces nothing of the user's."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable, Sequence

from ..diagnostics.pictures import check_picture_path
from ..errors import InputError
from ..io.files import check_replaceable, replacing
from ..progress import progress, say


def name_outputs(files: Sequence[Path], out_dir: Path) -> dict[str, Path]:
    """The files by the stem of their outputs, all of which are checked before any is written."""
    by_name: dict[str, Path] = {}
    for file in files:
        if by_name.setdefault(file.stem, file) != file:
            raise InputError(
                f"{by_name[file.stem]} and {file} would both be written as {file.stem}.json; "
                "predict them into different folders"
            )
        remedy = "choose another --out-dir"
        check_replaceable(out_dir / f"{file.stem}.json", b'{"sample_token"', remedy)
        check_picture_path(out_dir / f"{file.stem}.png", remedy)
    return by_name


def write_predictions(
    predict: Callable[[Path, Path], list[dict[str, Any]]], by_name: dict[str, Path], out_dir: Path
) -> None:
    """`predict` takes a point file and the picture to draw."""
    for name, file in progress(by_name.items(), "Predicting"):
        out, picture = out_dir / f"{name}.json", out_dir / f"{name}.png"
        vectors = predict(file, picture)
        with replacing(out) as partial:
            partial.write_text(json.dumps({"sample_token": name, "vectors": vectors}))
        say(f"{file}: {len(vectors)} polylines; wrote {out} and {picture.name}")
