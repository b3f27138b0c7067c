from types import ModuleType

from ..repair import Repair


@Repair("numpy>=1.20")
def restore_aliases(numpy: ModuleType) -> None:
    """Restores `np.long`, `np.int`, `np.float` and `np.bool`, which data loaders still use."""
    for alias, meant in {"long": numpy.int64, "int": int, "float": float, "bool": bool}.items():
        vars(numpy).setdefault(alias, meant)
