"""MapTR's JSON files of results and of ground truth."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Iterable, Sequence

import numpy as np

from ..data.polylines import MAPTR_CLASSES, Polylines
from ..errors import InputError
from ..io.files import read_json
from ..io.geometry import as_polyline
from .metric import MapScores, chamfer_ap

MAX_CLASSES = 1000


def as_vectors(polylines: Polylines, classes: Sequence[str]) -> list[dict[str, Any]]:
    vectors = [
        {"pts": line.tolist(), "pts_num": len(line), "cls_name": classes[label], "type": int(label)}
        for line, label in zip(polylines.lines, polylines.labels)
    ]
    if polylines.scores is None:
        return vectors
    if not all(np.isfinite(each).all() for each in (polylines.scores, *polylines.lines)):
        raise InputError(
            "the model predicts values that are not finite, so its training diverged; use an "
            "earlier checkpoint, or train again with a lower learning rate"
        )
    for vector, score in zip(vectors, polylines.scores):
        vector["confidence_level"] = float(score)
    return vectors


def _read_vectors(
    vectors: Iterable[dict[str, Any]], scored: bool, names: dict[int, str]
) -> Polylines:
    lines, labels, scores = [], [], []
    for vector in vectors:
        label, score = vector["type"], float(vector["confidence_level"]) if scored else 0.0
        if not isinstance(label, int) or not 0 <= label < MAX_CLASSES or not math.isfinite(score):
            raise InputError(
                f"a vector has type {label!r} and confidence {score}, but needs a label from 0 to "
                f"{MAX_CLASSES - 1} and a finite score"
            )
        name = str(vector.get("cls_name", ""))
        if name and names.setdefault(label, name) != name:
            raise InputError(f"type {label} is {name!r} here and {names[label]!r} elsewhere")
        if scored and len(vector["pts"]) < 2:
            continue
        lines.append(as_polyline(vector["pts"], "polyline"))
        labels.append(label)
        scores.append(score)
    return Polylines(lines, np.array(labels, dtype=np.int64), np.array(scores) if scored else None)


def _read(path: Path, document: object, key: str, names: dict[int, str]) -> dict[str, Polylines]:
    if not isinstance(document, dict) or not isinstance(document.get(key), list):
        raise InputError(
            f"{path} has no list {key!r}; pass the results first, then the ground truth"
        )
    samples = {}
    for number, entry in enumerate(document[key]):
        try:
            token = str(entry["sample_token"])
            if token in samples:
                raise InputError(f"the token {token!r} occurs twice")
            samples[token] = _read_vectors(entry["vectors"], key == "results", names)
        except (ValueError, KeyError, TypeError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{path}, {key}[{number}]: {cause}") from None
    return samples


def score_files(results: Path, truths: Path, dims: int | None = None) -> MapScores:
    """Pairs samples by token. Without `dims`, z counts if every polyline has it."""
    document = read_json(results)
    meta = document.get("meta") if isinstance(document, dict) else None
    listed = meta.get("classes") if isinstance(meta, dict) else None
    names = dict(enumerate(map(str, listed or ())))
    predicted = _read(results, document, "results", names)
    del document  # many times the size of its arrays
    true = _read(truths, read_json(truths), "GTs", names)
    for ours, other, path in ((true, predicted, results), (predicted, true, truths)):
        missing = [token for token in ours if token not in other]
        if missing:
            raise InputError(
                f"{path} lacks {len(missing)} of the other file's samples, such as {missing[0]!r}; "
                "both must be of one split"
            )
    everything = [*predicted.values(), *true.values()]
    # MapTR's own files do not list their classes, and its mean is always over its three.
    if not listed and all(names.get(at, name) == name for at, name in enumerate(MAPTR_CLASSES)):
        names.update(enumerate(MAPTR_CLASSES))
    count = 1 + max([*names, *(each.labels.max(initial=0) for each in everything)])
    classes = [names.get(label, f"class_{label}") for label in range(count)]
    if dims is None:
        dims = int(min((line.shape[1] for each in everything for line in each.lines), default=2))
    return chamfer_ap([predicted[token] for token in true], list(true.values()), classes, dims)
