"""ROS 1 bags, ROS 2 bags and MCAP files, through rosbags. docs/bags.md has what is read."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Collection, Iterator

from ...errors import InputError, MissingFileError
from ...progress import progress

_REPAIRS = {".bag": "rosbag reindex", ".mcap": "mcap recover", ".db3": "ros2 bag reindex"}


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").is_file() and any(map(is_bag, path.glob("*.*")))
    plain = path.with_suffix("") if path.suffix in (".zstd", ".active") else path
    return plain.suffix in _REPAIRS


class Bag:
    """`kinds` has the type of each topic that has messages, such as "PointCloud2"."""

    def __init__(self, path: Path) -> None:
        from rosbags.highlevel import AnyReader
        from rosbags.typesys import Stores, get_typestore

        if not path.exists():
            raise MissingFileError(f"there is no bag {path}")
        self.path = path
        # Before Iron, a ROS 2 bag does not define its types.
        standard_types = get_typestore(Stores.ROS2_HUMBLE)
        with self._reading():
            self._reader = AnyReader([path], default_typestore=standard_types)
            self._reader.open()
        self._connections = [each for each in self._reader.connections if each.msgcount]
        self.kinds = {x.topic: x.msgtype.rpartition("/")[2] for x in self._connections}

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ImportError, PermissionError):
            raise
        except Exception as error:  # the parsers raise all kinds on a damaged file
            repair = _REPAIRS.get(self.path.suffix, _REPAIRS[".db3"])
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            raise InputError(
                f"{self.path} is cut short, damaged or not a bag that can be read ({cause}); copy "
                f"it again, or mend it with `{repair}`"
            ) from None

    def close(self) -> None:
        self._reader.close()

    def topics_of(self, *kinds: str) -> list[str]:
        return sorted(topic for topic, kind in self.kinds.items() if kind in kinds)

    def fault(self, cause: str) -> InputError:
        listed = ", ".join(f"{topic} ({self.kinds[topic]})" for topic in sorted(self.kinds))
        return InputError(f"{self.path}: {cause}. Its topics are: {listed or 'none'}")

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, Any]]:
        """One at a time, in the order in which they were received."""
        chosen = [each for each in self._connections if each.topic in topics]
        total, count = sum(each.msgcount for each in chosen), 0
        with self._reading():
            found = self._reader.messages(chosen) if chosen else ()
            for connection, _, content in progress(found, "Reading the bag", total):
                count += 1
                yield connection.topic, self._reader.deserialize(content, connection.msgtype)
            if count < total:
                raise EOFError(f"only {count:,} of {total:,} messages are there")
