"""Checks a config's keys against the class that they are for."""

from __future__ import annotations

import inspect
from typing import Any, Mapping

from .errors import InputError


def settings_for(cls: type, config: Mapping[str, Any] | None) -> dict[str, Any]:
    """The config as arguments, without its `type`. A key that the class lacks is refused."""
    settings = {key: value for key, value in (config or {}).items() if key != "type"}
    known = list(inspect.signature(cls.__init__).parameters)[1:]  # type: ignore[misc]
    for key in settings:
        if key not in known:
            raise InputError(
                f"{cls.__name__} has the unknown setting {key!r}; it takes {', '.join(known)}"
            )
    return settings
