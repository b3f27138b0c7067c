import sys
from types import ModuleType

from ..repair import Repair


@Repair("numba>=0.50")
def restore_errors_module(numba: ModuleType) -> None:
    """Restores `numba.errors`, which mmdet3d 0.x and its forks import."""
    sys.modules.setdefault("numba.errors", numba.core.errors)
