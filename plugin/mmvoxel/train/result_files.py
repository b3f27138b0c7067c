"""Where mmdet3d's datasets and metrics write a submission."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any, Callable, Mapping

_PREFIXES = (
    "pklfile_prefix",
    "submission_prefix",
    "jsonfile_prefix",
    "txtfile_prefix",
    "result_prefix",
)


def result_prefixes(
    writer: Callable[..., Any], folder: Path, given: Mapping[str, Any]
) -> dict[str, str]:
    """Arguments for `writer`. Without them, it writes into a temporary folder that it deletes."""
    taken = [name for name in _PREFIXES if name in inspect.signature(writer).parameters]
    return {name: str(folder / "results") for name in taken if not given.get(name)}
