"""ROS 1 bags, ROS 2 bags and MCAP files. docs/bags.md has what is read."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Collection, Iterator

from ...errors import InputError
from ...progress import progress
from .messages import Message
from .parts import bags_in, files_before, files_of, is_bag, join_parts
from .storage import BagFile, Topic

if TYPE_CHECKING:
    from rosbags.typesys.store import Typestore

__all__ = ["Bag", "bags_in", "is_bag", "join_parts"]

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no message in CDR starts so
_LIVOX_POINT = "uint32 t,float32 x,float32 y,float32 z,uint8 reflectivity,uint8 tag,uint8 line"
_LIVOX_CLOUD = "Header header,uint64 timebase,uint32 point_num,uint8[4] ids,CustomPoint[] points"


@functools.lru_cache(maxsize=None)
def _standard_types(encoding: str) -> Typestore:
    """A bag's own definitions are not parsed, as one odd type among them would spoil all."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    types = get_typestore(Stores.ROS1_NOETIC if encoding == "ros1" else Stores.ROS2_HUMBLE)
    for name in ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage"):
        types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    types.register(get_types_from_msg(_LIVOX_POINT.replace(",", "\n"), "livox/msg/CustomPoint"))
    types.register(get_types_from_msg(_LIVOX_CLOUD.replace(",", "\n"), "livox/msg/CustomMsg"))
    return types


def _type_name(topic: Topic) -> str:
    """Each of Livox's drivers has the same message in a package of its own."""
    return re.sub(r"^livox\w*/", "livox/", topic.type).replace("/", "/msg/")


def _is_standard(topic: Topic) -> bool:
    is_ros = topic.encoding in ("ros1", "cdr")
    return is_ros and _type_name(topic) in _standard_types(topic.encoding).types


def _kind_of(topic: Topic) -> str:
    if _is_standard(topic):
        return topic.type.rpartition("/")[2]
    return topic.type if topic.encoding in ("ros1", "cdr") else f"{topic.type}, as {topic.encoding}"


def _static_topics(file: BagFile) -> list[Topic]:
    return [each for each in file.summary.counts if each.name.endswith("tf_static")]


class Bag:
    """`kinds` has the type of each topic that has messages, such as "PointCloud2".

    Files that are packed are unpacked in `scratch`, for as long as this object lasts.
    """

    def __init__(self, path: Path, scratch: Path | None = None) -> None:
        self.path = path
        files = [BagFile(each, scratch) for each in files_of(path)]
        self._sources = [(file, list(file.summary.counts)) for file in files]
        if not any(map(_static_topics, files)):  # a recorder writes it to its first file alone
            earlier = next(filter(_static_topics, files_before(files[0], scratch)), None)
            if earlier:
                self._sources.insert(0, (earlier, _static_topics(earlier)))
        self.kinds = {x.name: _kind_of(x) for _, topics in self._sources for x in topics}

    def topics_of(self, *kinds: str) -> list[str]:
        return sorted(topic for topic, kind in self.kinds.items() if kind in kinds)

    def fault(self, cause: str) -> InputError:
        listed = ", ".join(f"{topic} ({self.kinds[topic]})" for topic in sorted(self.kinds))
        return InputError(f"{self.path}: {cause}. Its topics are: {listed or 'none'}")

    def _decode(self, topic: Topic, content: bytes) -> Message:
        import zstandard
        from rosbags.serde import SerdeError

        types = _standard_types(topic.encoding)
        try:
            if topic.encoding == "ros1":
                return types.deserialize_ros1(content, _type_name(topic))
            if content.startswith(_ZSTD_MAGIC):
                content = zstandard.ZstdDecompressor().decompressobj().decompress(content)
            return types.deserialize_cdr(content, _type_name(topic))
        except (SerdeError, zstandard.ZstdError):
            raise InputError(
                f"{self.path}: a message of {topic.name} is damaged, or is not ROS's own "
                f"{topic.type}; copy the bag again"
            ) from None

    def messages(self, names: Collection[str]) -> Iterator[tuple[str, int, Message]]:
        """One at a time, in the order in which they were recorded, each with that time."""
        chosen = [
            (file, {each for each in topics if each.name in names and _is_standard(each)})
            for file, topics in self._sources
        ]
        total = sum(file.summary.counts[each] for file, topics in chosen for each in topics)
        found = (message for file, topics in chosen for message in file.messages(topics))
        for topic, receipt, content in progress(found, "Reading the bag", total):
            yield topic.name, receipt, self._decode(topic, content)
