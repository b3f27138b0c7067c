import pickle
from types import ModuleType
from typing import Any, Callable

from ..repair import Repair, wrap


@Repair("yapf>=0.40", on=("yapf_third_party._ylib2to3.pgen2.driver",))
def survive_unfinished_cache(driver: ModuleType) -> None:
    """Lets ranks start together on a new machine, where one may read yapf's cache half written."""
    wrap(driver, "load_grammar", _load_or_generate)


def _load_or_generate(load: Callable[..., object], *args: Any, **options: Any) -> object:
    try:
        return load(*args, **options)
    except (EOFError, pickle.UnpicklingError):
        return load(*args, **{**options, "force": True})
