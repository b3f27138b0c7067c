"""Which files make up one bag: those of a ROS 2 folder, or those that a recorder split it into.

The split files `drive_0.bag` to `drive_3.bag` go by the name `drive_0..3.bag`.
"""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Iterable, NamedTuple

from ...errors import MissingFileError
from ...progress import warn_unused
from ..files import read_text
from .storage import FORMATS, BagFile, Summary, plain_path

METADATA_FILE = "metadata.yaml"
MAX_OVERLAP, MAX_PAUSE = 10**9, 5 * 10**9  # in nanoseconds, between two files of one recording
# Without -O, ROS 1 also puts each file's own date in its name.
_PART = re.compile(r"(.*?)(?:\d{4}(?:-\d\d){5})?_(\d+)(?:\.\.(\d+))?\.(\w+)")


class _Part(NamedTuple):
    series: tuple[Path, str, str]
    number: int
    last: int | None  # in the name of several


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return (path / METADATA_FILE).is_file() and any(map(is_bag, path.glob("*.*")))
    return plain_path(path).suffix in FORMATS


def bags_in(folder: Path) -> list[Path]:
    """Of a file that is there both packed and unpacked, as after `ros2 bag play`, the packed."""
    found = sorted(filter(is_bag, folder.glob("[!.]*")))
    copies = {plain_path(each) for each in found if each.suffix.startswith(".zst")}
    return [each for each in found if each not in copies]


def _part_of(path: Path) -> _Part | None:
    match = _PART.fullmatch(plain_path(path).name)
    if not (match and is_bag(path)) or path.is_dir():
        return None
    last = int(match[3]) if match[3] else None
    return _Part((path.parent, match[1], match[4]), int(match[2]), last)


def _series_of(path: Path, step: int) -> list[Path]:
    """It, and the files whose numbers go on from its own. Their dates break ties."""
    series, part = [path], _part_of(path)
    others = {each: _part_of(each) for each in bags_in(path.parent)[::step]} if part else {}
    while part:
        part = part._replace(number=part.number + step)
        found = [each for each in others if others[each] == part]
        onward = [each for each in found if (each > series[-1]) == (step > 0)]
        if not found:
            break
        series.append((onward or found)[0])
    return series


def _goes_on(earlier: Summary, later: Summary) -> bool:
    """People number separate drives too."""
    is_later = earlier.start < later.start and earlier.end < later.end
    is_next = is_later and -MAX_OVERLAP <= later.start - earlier.end <= MAX_PAUSE
    return is_next or not later.counts


def join_parts(paths: Iterable[Path]) -> list[Path]:
    """The same paths, but with one name for each run of files that continue one another."""
    given = list(paths)
    parts = {path: part for path in given if path.is_file() and (part := _part_of(path))}
    names: dict[Path, Path] = {}
    for first in sorted(parts, key=lambda path: parts[path].number):
        series = [] if first in names else _series_of(first, 1)
        run, summary = series[:1], None
        for path in series[1:]:
            if path not in parts or path in names:
                break
            earlier, summary = summary or BagFile(first).summary, BagFile(path).summary
            if not _goes_on(earlier, summary):
                break
            run.append(path)
        if run[1:]:
            plain = plain_path(first)
            name = first.with_name(f"{plain.stem}..{parts[run[-1]].number}{plain.suffix}")
            names.update(dict.fromkeys(run, name))
    joined = [names.get(path, path) for path in given]
    return [x for at, x in enumerate(joined) if given[at] not in names or x not in joined[:at]]


def _listed_files(folder: Path) -> list[Path]:
    """The rest of the metadata is in the files too, and recorders often leave it wrong."""
    import yaml

    present, listed = {plain_path(each).name: each for each in bags_in(folder)}, []
    with contextlib.suppress(yaml.YAMLError, LookupError, TypeError):
        metadata = yaml.load(read_text(folder / METADATA_FILE), yaml.BaseLoader)
        names = metadata["rosbag2_bagfile_information"]["relative_file_paths"]
        listed = [plain_path(Path(name)).name for name in names]
    for name in listed:
        if name not in present:
            raise MissingFileError(
                f"{folder / METADATA_FILE} lists {name}, which is not there; copy it too, or name "
                "the files to read instead of their folder"
            )
    if listed:
        unlisted = [name for name in present if name not in listed]
        warn_unused(folder, f"these files are not in {METADATA_FILE}, and are not read", unlisted)
    return [present[name] for name in listed or present]


def files_of(bag: Path) -> list[Path]:
    if bag.is_dir():
        return _listed_files(bag)
    part = _part_of(bag)
    if bag.exists() or not part or part.last is None:
        return [bag]
    name, count = re.sub(r"\.\.\d+(?=\.\w+$)", "", bag.name), part.last - part.number + 1
    first = next((x for x in bags_in(bag.parent) if plain_path(x).name == name), None)
    series = _series_of(first, 1)[:count] if first else []
    return series if len(series) == count > 0 else [bag]


def files_before(first: BagFile, scratch: Path | None) -> Iterable[BagFile]:
    """Of the same recording, from the nearest back."""
    later = first
    for path in _series_of(first.path, -1)[1:]:
        earlier = BagFile(path, scratch)
        if not _goes_on(earlier.summary, later.summary):
            return
        yield earlier
        later = earlier
