"""Reading files within a size limit, and writing them so that no reader finds half of one."""

from __future__ import annotations

import contextlib
import gc
import json
import os
from pathlib import Path
from typing import Any, Iterator

MOST_FILE_BYTES = 8 << 30


def check_file(path: Path) -> int:
    """Returns the file's size."""
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is a folder" if path.is_dir() else f"there is no file {path}"
        )
    size = path.stat().st_size
    if size > MOST_FILE_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, but the limit is 8 GiB; split it")
    return size


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """The collector would walk millions of new lists again and again, and find no cycle."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_json(path: Path) -> Any:
    check_file(path)
    try:
        with _without_collection():
            return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` only if the block completes."""
    final = Path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f".{final.name}.{os.getpid()}.partial")
    try:
        yield partial
        with open(partial, "rb") as written:
            os.fsync(written.fileno())
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)
