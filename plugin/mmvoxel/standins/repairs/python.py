from __future__ import annotations

import collections
import importlib.util
import math
import multiprocessing
import operator
import sys
from types import ModuleType
from typing import Any, Callable, Iterable

from ..repair import Repair, restore

_ArgSpec = collections.namedtuple("_ArgSpec", "args varargs keywords defaults")


@Repair("python>=3.9", on=("fractions",))
def restore_gcd(fractions: ModuleType) -> None:
    """Restores `fractions.gcd`, which old releases of networkx import."""
    restore(fractions, gcd=math.gcd)


@Repair("python>=3.10", on=("collections",))
def restore_abstract_classes(module: ModuleType) -> None:
    """Restores `collections.Iterable`, and the other classes that moved to `collections.abc`."""
    abc = importlib.import_module("collections.abc")
    restore(module, **{name: getattr(abc, name) for name in abc.__all__})


@Repair("python>=3.11", on=("inspect",))
def restore_getargspec(inspect: ModuleType) -> None:
    """Restores `inspect.getargspec`, which the tracking metric calls."""

    def getargspec(function: Callable[..., object]) -> _ArgSpec:
        return _ArgSpec(*inspect.getfullargspec(function)[:4])

    restore(inspect, getargspec=getargspec)


def _find_loader(name: str) -> object:
    return getattr(importlib.util.find_spec(name), "loader", None)


@Repair("python>=3.12", on=("importlib",))
def restore_importlibs_find_loader(module: ModuleType) -> None:
    """Restores `importlib.find_loader`, by which a project looks for its ops."""
    restore(module, find_loader=_find_loader)


@Repair("python>=3.14", on=("pkgutil",))
def restore_find_loader(pkgutil: ModuleType) -> None:
    """Restores `pkgutil.find_loader`, by which mmcv looks for its ops."""
    restore(pkgutil, find_loader=_find_loader, get_loader=_find_loader)


@Repair("python>=3.14", on=("multiprocessing.context",))
def fork_by_default(context: ModuleType) -> None:
    """Forks workers on Linux unless the project chooses a method, as its data may not pickle."""
    if sys.platform == "linux":
        # Not `set_start_method`, as mmcv chooses spawn only if nothing has been set.
        context._default_context._default_context = multiprocessing.get_context("fork")


@Repair("python", on=("multiprocessing.reduction",))
def pickle_dict_views(reduction: ModuleType) -> None:
    """Lets a dataset that keeps a dict's `keys()`, as nuScenes' do, reach spawned workers."""
    for kind in (dict, collections.OrderedDict):
        reduction.register(type(kind().keys()), lambda keys: _view("keys", zip(keys, keys)))
        reduction.register(type(kind().values()), lambda values: _view("values", enumerate(values)))
        reduction.register(type(kind().items()), lambda items: _view("items", items))


def _view(method: str, items: Iterable[tuple[object, object]]) -> tuple[Any, ...]:
    return operator.methodcaller(method), (dict(items),)
