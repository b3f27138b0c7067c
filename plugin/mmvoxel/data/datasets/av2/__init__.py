"""Argoverse 2's sensor dataset."""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Sequence

from pyarrow import ArrowException

from ....errors import InputError
from ....progress import map_jobs, warn_unused
from ...index import Sample, write_index
from ...sweeps import link_sweeps
from .log_map import LogMap
from .log_sensors import LogSensors

SPLITS = ("train", "val", "test")
MAP_RANGE = (-30.0, -15.0, 30.0, 15.0)

# MapTRv2 leaves these out, and its published figures are without them.
SKIPPED_LOGS = (
    "01bb304d-7bd8-35f8-bbef-7086b688e35e",
    "453e5558-6363-38e3-bf9b-42b5ba0a6f1d",
    "54bc6dbc-ebfb-3fba-b5b3-57f88b4b79ca",
    "6e106cf8-f6dd-38f6-89c8-9be7a71e7275",
    "75e8adad-50a6-3245-8726-5e612db3d165",
    "af170aac-8465-3d7b-82c5-64147e94af7d",
)


def _convert_log(log: Path, root: Path, map_range: Sequence[float], dividers: str) -> list[Sample]:
    try:
        archives = sorted(log.glob("map/log_map_archive_*.json"))
        if not archives:
            raise InputError("map/log_map_archive_*.json is missing")
        log_map = LogMap(json.loads(archives[0].read_bytes()), dividers)
        sensors = LogSensors(root, log)
        sweeps = sensors.sweeps()
    except (ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"the log {log} cannot be read ({error!r}); download it again") from None
    samples = []
    for sweep in sweeps:
        token, polylines = f"{log.name}_{sweep.timestamp}", log_map.polylines(sweep.pose, map_range)
        samples.append(Sample(token, sweep, polylines, cameras=sensors.cameras_at(sweep)))
    link_sweeps(samples)
    return samples


def convert(
    root: Path,
    out: Path,
    map_range: Sequence[float] | None = None,
    dividers: str = "maptr",
    workers: int | None = None,
) -> list[Path]:
    """Writes an index for each split under `root`, and returns their paths."""
    map_range = map_range or MAP_RANGE
    convert_log = functools.partial(_convert_log, root=root, map_range=map_range, dividers=dividers)
    written = []
    for split in SPLITS:
        logs = [lidar.parents[1] for lidar in sorted((root / split).glob("*/sensors/lidar"))]
        skipped = [log.name for log in logs if log.name in SKIPPED_LOGS]
        warn_unused(root / split, "these logs are left out, as by MapTRv2", skipped)
        logs = [log for log in logs if log.name not in skipped]
        if not logs:
            continue
        samples = [each for log in map_jobs(convert_log, logs, workers, split) for each in log]
        samples.sort(key=lambda sample: sample.frame.timestamp)
        path = out / f"{split}.jsonl"
        written.append(write_index(path, samples, source="av2", root=root, map_range=map_range))
    if not written:
        raise InputError(
            f"{root} has no Argoverse 2 logs; pass the folder that holds train/, val/ or test/, "
            "each with LOG/sensors/lidar/"
        )
    return written
