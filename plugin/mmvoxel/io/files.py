"""Reading files within a size limit, and writing them so that no reader finds half of one."""

from __future__ import annotations

import contextlib
import gc
import io
import json
import os
import shutil
import tempfile
import weakref
from collections import Counter
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import numpy as np

from ..errors import InputError, MissingFileError, OutputError
from ..signals import handling_stops, uninterrupted

MAX_FILE_BYTES = 8 << 30


def check_file(path: Path) -> None:
    if not path.is_file():
        raise MissingFileError(
            f"{path} is a folder" if path.is_dir() else f"there is no file {path}"
        )
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} has {size:,} bytes, but the limit is 8 GiB; split it")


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


def decode(content: bytes) -> str:
    """By its byte-order mark, or as the first of these that fits. The last fits any bytes."""
    from bs4 import UnicodeDammit

    encodings = ["utf-8", "cp1252", "latin-1"]
    return str(UnicodeDammit(content, user_encodings=encodings).unicode_markup) if content else ""


def read_text(path: Path) -> str:
    check_file(path)
    return decode(path.read_bytes())


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r:.60} twice; keep one, or merge the two")
    return found


def parse_json(text: str | bytes) -> Any:
    return json.loads(text, object_pairs_hook=_without_repeats)


def read_json(path: Path) -> Any:
    check_file(path)
    try:
        with _without_collection():
            return parse_json(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def check_replaceable(path: Path, start: bytes, remedy: str) -> None:
    """Refuses a file that is there, unless it starts as those that we write there do."""
    if path.is_file():
        with open(path, "rb") as file:
            if file.read(len(start)) not in (start, b""):
                raise OutputError(f"{path} is there, and mmvoxel did not write it; {remedy}")


@contextlib.contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Reports a full disk, a folder in the way and the like as a failure to write `path`."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OutputError(f"cannot write {path}: {error.strerror}") from error


def _make_folder(folder: Path) -> list[Path]:
    """Returns the folders that are new, outermost first."""
    new = [each for each in (*reversed(folder.parents), folder) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    return new


def _remove_empty(folders: list[Path]) -> None:
    for folder in reversed(folders):
        with contextlib.suppress(OSError):
            folder.rmdir()


class _Unfinished(NamedTuple):
    partials: dict[Path, Path]  # by the path that each is to take
    new_folders: list[Path]


_GROUP: ContextVar[_Unfinished | None] = ContextVar("group", default=None)


@contextlib.contextmanager
def _finishing() -> Iterator[_Unfinished]:
    unfinished = _Unfinished({}, [])
    try:
        yield unfinished
        with uninterrupted():
            for final, partial in unfinished.partials.items():
                with writing(final):
                    partial.replace(final)
    finally:
        for partial in unfinished.partials.values():
            with contextlib.suppress(OSError):
                partial.unlink()
        _remove_empty(unfinished.new_folders)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` only if the block completes."""
    final, group = Path(path), _GROUP.get()
    partial = final.parent / f".{final.name}.{os.getpid()}.partial"
    with writing(final), contextlib.nullcontext(group) if group else _finishing() as unfinished:
        unfinished.new_folders.extend(_make_folder(final.parent))
        unfinished.partials[final] = partial
        yield partial
        with open(partial, "rb") as written:
            os.fsync(written.fileno())


@contextlib.contextmanager
def replacing_together() -> Iterator[None]:
    """What `replacing` writes in this block takes its place at the end: all of it, or none.

    Start no worker process in the block, as its files would never take their places.
    """
    with _finishing() as unfinished:
        token = _GROUP.set(unfinished)
        try:
            yield
        finally:
            _GROUP.reset(token)


def save_array(path: Path, array: np.ndarray) -> None:
    """As an .npy file. Given the file itself, numpy would not say why it cannot write."""
    content = io.BytesIO()
    np.save(content, array)
    path.write_bytes(content.getbuffer())


class ScratchFolder:
    """A temporary folder, in `parent` or else in TMPDIR, that lasts as long as this object."""

    def __init__(self, parent: Path | None = None) -> None:
        with writing(parent or tempfile.gettempdir()), uninterrupted():
            new_folders = _make_folder(parent.absolute()) if parent else []
            self.path = Path(tempfile.mkdtemp(prefix=".mmvoxel-", dir=parent)).absolute()
            weakref.finalize(self, self._remove, self.path, new_folders, os.getpid())

    @staticmethod
    def _remove(path: Path, new_folders: list[Path], owner: int) -> None:
        if os.getpid() == owner:  # and not a forked worker
            with handling_stops(lambda number: None):  # a finalizer cannot raise
                shutil.rmtree(path, ignore_errors=True)
                _remove_empty(new_folders)
