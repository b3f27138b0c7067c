"""One file of a bag: ROS 1's own format, MCAP, or ROS 2's SQLite. Any may be packed by zstd."""

from __future__ import annotations

import contextlib
import shutil
import sqlite3
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Collection, Iterable, Iterator, NamedTuple, Tuple

from ...errors import InputError, MissingFileError, UserError
from ..files import ScratchFolder, writing

if TYPE_CHECKING:
    from mcap.records import Channel, Schema
    from rosbags.interfaces import Connection


class Topic(NamedTuple):
    name: str
    type: str  # such as sensor_msgs/PointCloud2
    encoding: str  # "ros1", ROS 2's "cdr", or another


class Summary(NamedTuple):
    counts: Counter[Topic]
    start: int  # when the first message was received, in nanoseconds
    end: int


Messages = Iterator[Tuple[Topic, int, bytes]]  # each with the time of its receipt


def _topic(name: str, message_type: str, encoding: str) -> Topic:
    return Topic(name, message_type.replace("/msg/", "/"), encoding)


def _summary_of(parts: Iterable[tuple[Topic, int, int, int]]) -> Summary:
    """Each part is a topic, a count of its messages, and the times that they lie between."""
    counts: Counter[Topic] = Counter()
    first, last = 2**63, 0
    for topic, count, start, end in parts:
        if count:
            counts[topic] += count
            first, last = min(first, start), max(last, end)
    return Summary(counts, first, last)


class _Ros1:
    REPAIR = "rosbag reindex"

    @staticmethod
    def _topic_of(connection: Connection) -> Topic:
        return _topic(connection.topic, connection.msgtype, "ros1")

    def summary(self, path: Path) -> Summary:
        from rosbags.rosbag1 import Reader

        with Reader(path) as bag:
            span = bag.start_time, bag.end_time
            return _summary_of((self._topic_of(x), x.msgcount, *span) for x in bag.connections)

    def messages(self, path: Path, topics: Collection[Topic]) -> Messages:
        from rosbags.rosbag1 import Reader

        with Reader(path) as bag:
            chosen = [each for each in bag.connections if self._topic_of(each) in topics]
            for connection, receipt, content in bag.messages(chosen):
                yield self._topic_of(connection), receipt, content


class _Mcap:
    """It is read from front to back, since its summary and its indexes are all optional."""

    REPAIR = "mcap recover"

    @staticmethod
    def _topic_of(schema: Schema | None, channel: Channel) -> Topic:
        return _topic(channel.topic, schema.name if schema else "", channel.message_encoding)

    def _scan(self, path: Path) -> Messages:
        from mcap.reader import NonSeekingReader

        with open(path, "rb") as file:
            reader = NonSeekingReader(file, validate_crcs=True)
            for schema, channel, message in reader.iter_messages(log_time_order=False):
                yield self._topic_of(schema, channel), message.log_time, message.data

    def summary(self, path: Path) -> Summary:
        from mcap.reader import SeekingReader

        with open(path, "rb") as file:
            magic = file.read(8)
            file.seek(max(0, path.stat().st_size - len(magic)))
            if file.read() != magic:
                raise EOFError("it has no end, as when the recorder was killed")
            file.seek(0)
            found = SeekingReader(file).get_summary()
        totals = found and found.statistics
        if not (
            found and totals and totals.channel_message_counts and found.schemas and found.channels
        ):
            return _summary_of((topic, 1, time, time) for topic, time, _ in self._scan(path))
        counts, span = (
            totals.channel_message_counts,
            (totals.message_start_time, totals.message_end_time),
        )
        return _summary_of(
            (self._topic_of(found.schemas.get(x.schema_id), x), counts.get(x.id, 0), *span)
            for x in found.channels.values()
        )

    def messages(self, path: Path, topics: Collection[Topic]) -> Messages:
        return (each for each in self._scan(path) if each[0] in topics)


class _Sqlite:
    REPAIR = "sqlite3 FILE .recover"

    @staticmethod
    def _rows(path: Path, query: str) -> Iterator[tuple]:
        # A recorder that was killed leaves its last messages in the log. Without one, no lock
        # is needed, which a read-only folder could not give.
        mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
        address = f"{path.absolute().as_uri()}?{mode}"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            yield from database.execute(query)

    def _topics(self, path: Path) -> dict[int, Topic]:
        rows = self._rows(path, "SELECT id, name, type, serialization_format FROM topics")
        return {number: _topic(*rest) for number, *rest in rows}

    def summary(self, path: Path) -> Summary:
        columns = "topic_id, count(*), min(timestamp), max(timestamp)"
        topics, query = self._topics(path), f"SELECT {columns} FROM messages GROUP BY topic_id"
        return _summary_of((topics[number], *rest) for number, *rest in self._rows(path, query))

    def messages(self, path: Path, topics: Collection[Topic]) -> Messages:
        chosen = {int(number): x for number, x in self._topics(path).items() if x in topics}
        wanted = ", ".join(map(str, chosen))
        query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({wanted})"
        return ((chosen[number], time, data) for number, time, data in self._rows(path, query))


FORMATS: dict[str, _Ros1 | _Mcap | _Sqlite] = {".bag": _Ros1(), ".mcap": _Mcap(), ".db3": _Sqlite()}


def plain_path(path: Path) -> Path:
    """Without the suffix of a file that is packed, or still being recorded."""
    return path.with_suffix("") if path.suffix in (".zstd", ".zst", ".active") else path


class BagFile:
    """A packed one is unpacked into a temporary folder in `scratch`, or else in TMPDIR."""

    def __init__(self, path: Path, scratch: Path | None = None) -> None:
        if not path.exists():
            raise MissingFileError(f"there is no bag {path}")
        self.path = self._readable = path
        self._format = FORMATS[plain_path(path).suffix]
        with self._reading():
            if path.suffix in (".zstd", ".zst"):
                self._unpack(scratch)
            self.summary = self._format.summary(self._readable)

    def _unpack(self, scratch: Path | None) -> None:
        import zstandard

        self._scratch = ScratchFolder(scratch)
        self._readable = self._scratch.path / self.path.stem
        with zstandard.open(self.path) as packed, writing(self._readable):  # noqa: SIM117
            with open(self._readable, "wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ImportError, PermissionError, UserError):
            raise
        except Exception as error:  # the parsers raise all kinds on a damaged file
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            if "encryption" in cause:
                raise InputError(f"{self.path} is encrypted; run `rosbag decrypt` on it") from None
            raise InputError(
                f"{self.path} is cut short, damaged or not a bag ({cause}); copy it again, or "
                f"mend it with `{self._format.REPAIR}`"
            ) from None

    def messages(self, topics: Collection[Topic]) -> Messages:
        """Those of topics that it has."""
        total, count = sum(self.summary.counts[each] for each in topics), 0
        with self._reading():
            for message in self._format.messages(self._readable, topics) if total else ():
                count += 1
                yield message
            if count < total:
                raise EOFError(f"only {count:,} of {total:,} messages are there")
