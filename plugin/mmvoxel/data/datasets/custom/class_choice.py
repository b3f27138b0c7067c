"""Which of a file's classes or tags become which of the user's classes."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Dict, List, Sequence

import numpy as np

from ....errors import InputError
from ....io.map_files import Feature, MapFile
from ....progress import warn

ByClass = Dict[str, List[np.ndarray]]


def _selectors_of(feature: Feature) -> set[str]:
    subtype = feature.tags.get("subtype")
    own = [feature.name, subtype and f"{feature.name}/{subtype}"] if feature.name else []
    tags = [*feature.tags.items(), *(("role", each) for each in feature.roles)]
    return {*filter(None, own), *(f"{key}:{value}" for key, value in tags)}


def _listed(counts: Counter[str]) -> str:
    rest = f", and {len(counts) - 30} more kinds" if len(counts) > 30 else ""
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(30)) + rest


class ClassChoice:
    """Sorts features into classes, and counts what it leaves out.

    Args:
        classes: those to keep, in label order.
        class_map: words like "kerb=curbstone,road_border". Without `classes`, only these are kept.
    """

    def __init__(self, classes: Sequence[str] | None, class_map: Sequence[str] | None) -> None:
        self._renamed: dict[str, str] = {}
        for word in class_map or ():
            name, _, selectors = word.partition("=")
            if not (name and all(selectors.split(","))):
                raise InputError(f"--class-map has {word!r}, but each word is CLASS=SOURCE,SOURCE")
            if classes and name not in classes:
                raise InputError(f"--class-map has {name!r}, but --classes has only {classes}")
            for selector in selectors.split(","):
                if self._renamed.setdefault(selector, name) != name:
                    raise InputError(f"--class-map gives {selector!r} to two classes")
        self.classes = list(classes or dict.fromkeys(self._renamed.values()))
        self._unused = set(self._renamed)
        self._kept: Counter[str] = Counter()
        self._skipped: Counter[str] = Counter()

    def _class_of(self, feature: Feature) -> str | None:
        selectors = _selectors_of(feature)
        self._unused -= selectors
        renamed = next((name for key, name in self._renamed.items() if key in selectors), None)
        is_kept = not self.classes or feature.name in self.classes
        return renamed or (feature.name if is_kept else None)

    def sort(self, found: MapFile, path: Path) -> ByClass:
        by_class: ByClass = {}
        self._skipped += found.skipped
        if found.features and not self._renamed and not any(x.name for x in found.features):
            raise InputError(
                f"{path}: its features have no class; give them a property named 'class', or "
                "choose by another with --class-map CLASS=KEY:VALUE"
            )
        for feature in found.features:
            name = self._class_of(feature)
            if name is None:
                self._skipped[feature.name or "without class"] += len(feature.lines)
            else:
                by_class.setdefault(name, []).extend(feature.lines)
                self._kept[name] += len(feature.lines)
        return by_class

    def report(self) -> None:
        """Call it after the last file."""
        if self._unused or (+self._skipped and not +self._kept):
            wanted = sorted(self._unused) or self.classes
            raise InputError(
                f"no line or box is {' or '.join(map(repr, wanted))}; there are "
                f"{_listed(+(self._kept + self._skipped))}"
            )
        if +self._skipped:
            print(f"Skipped, as they are in none of the classes: {_listed(+self._skipped)}")
            for name in (each for each in self.classes if not self._kept[each]):
                warn(f"No line or box has the class {name!r}. Is it misspelt?")
