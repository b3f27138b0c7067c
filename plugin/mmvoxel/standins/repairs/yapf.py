import pickle
from types import ModuleType
from typing import Any, Callable

from ..repair import Repair, wrap


@Repair("yapf>=0.40.2", on=("yapf.yapflib.yapf_api",))
def accept_verify(api: ModuleType) -> None:
    """Lets mmcv 1.x print a config: it passes `verify`, a check of syntax that yapf dropped."""
    wrap(api, "FormatCode", _without_verify)


def _without_verify(
    format_code: Callable[..., object], *args: Any, verify: bool = False, **options: Any
) -> object:
    return format_code(*args, **options)


@Repair("yapf>=0.40", on=("yapf_third_party._ylib2to3.pgen2.driver",))
def survive_unfinished_cache(driver: ModuleType) -> None:
    """Lets ranks start together on a new machine, where one may read yapf's cache half written."""
    wrap(driver, "load_grammar", _load_or_generate)


def _load_or_generate(load: Callable[..., object], *args: Any, **options: Any) -> object:
    try:
        return load(*args, **options)
    except (EOFError, pickle.UnpicklingError):
        return load(*args, **{**options, "force": True})
