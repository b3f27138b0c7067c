"""A config's settings, and the classes that they are for."""

from __future__ import annotations

import difflib
import inspect
from typing import Any, Callable, Iterable, Iterator, Mapping

from .errors import InputError


def _parameters(cls: type) -> dict[str, inspect.Parameter]:
    """The constructor's named parameters, and its bases' if it takes **kwargs for them."""
    found: dict[str, inspect.Parameter] = {}
    for owner in (each for each in cls.__mro__[:-1] if "__init__" in vars(each)):
        _, *own = inspect.signature(vars(owner)["__init__"]).parameters.values()
        for each in own:
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                found.setdefault(each.name, each)
        if all(each.kind != each.VAR_KEYWORD for each in own):
            break
    return found


def settings_for(cls: type, config: Mapping[str, Any] | None) -> dict[str, Any]:
    """The config as arguments, without its `type`. A key that the class lacks is refused."""
    settings = {key: value for key, value in (config or {}).items() if key != "type"}
    check_names(cls.__name__, settings, _parameters(cls))
    return settings


def with_defaults(cls: type, config: Mapping[str, Any] | None) -> dict[str, Any]:
    """`settings_for`, and the default of each argument that the config leaves out."""
    parameters = _parameters(cls).values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return {**defaults, **settings_for(cls, config)}


def check_names(where: str, names: Iterable[str], known: Iterable[str]) -> None:
    """Refuses a setting that nothing would read."""
    known = sorted(set(known))
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1, cutoff=0.8)
            remedy = f"did you mean {close[0]!r}?" if close else f"it takes {', '.join(known)}"
            raise InputError(f"{where} has the unknown setting {name!r}; {remedy}")


def check_arguments(where: str, settings: Iterable[str], *readers: Callable[..., Any]) -> None:
    """`check_names`, for settings that a runner passes on to these functions much later."""
    parameters = (x for each in readers for x in inspect.signature(each).parameters.values())
    known = {x.name for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}
    check_names(where, settings, known - {"self"} | {"type", "priority", "_scope_"})


def prefixed(prefix: str, settings: Mapping[str, Any], *left_out: str) -> dict[str, Any]:
    """The settings under the names `PREFIX.NAME`."""
    return {f"{prefix}.{key}": value for key, value in settings.items() if key not in left_out}


def dicts_in(value: object) -> Iterator[Any]:
    """Every dict in a config, at any depth, outer ones first."""
    if isinstance(value, Mapping):
        yield value
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        for each in value:
            yield from dicts_in(each)


def first_with(value: object, *keys: str) -> Mapping[str, Any]:
    """The first dict in a config that has all of these keys, or an empty one."""
    return next((each for each in dicts_in(value) if all(key in each for key in keys)), {})


def pipeline_step(pipeline: object, name: str) -> Mapping[str, Any]:
    return next((each for each in dicts_in(pipeline) if name in str(each.get("type"))), {})


def type_name(settings: Mapping[str, Any]) -> str:
    """The `type` without its scope, whether the config gives a name or the class. "" for none."""
    kind = settings.get("type") or ""
    return str(getattr(kind, "__name__", kind)).rpartition(".")[2]


def value_at(settings: object, path: str) -> Any:
    """The value under dotted keys, or None."""
    for key in path.split("."):
        settings = settings.get(key) if hasattr(settings, "get") else None
    return settings
