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
