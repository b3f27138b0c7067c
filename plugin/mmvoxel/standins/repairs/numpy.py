from types import ModuleType, SimpleNamespace
from typing import Any

from ..repair import Repair, restore


@Repair("numpy>=1.20")
def restore_aliases(numpy: ModuleType) -> None:
    """Restores `np.long`, `np.int`, `np.float` and `np.bool`, which data loaders still use."""
    restore(numpy, long=numpy.int64, int=int, float=float, bool=bool, complex=complex)
    restore(numpy, object=object, str=str, unicode=str, asscalar=lambda array: array.item())


@Repair("numpy>=2")
def restore_names_of_numpy_1(numpy: ModuleType) -> None:
    """Restores `np.Inf`, `np.in1d`, `np.trapz` and the other names that numpy 2 dropped."""
    renamed = {
        "inf": "Inf Infinity infty PINF",
        "nan": "NaN NAN",
        "float64": "float_",
        "complex128": "complex_",
        "bool_": "bool8",
        "intp": "int0",
        "bytes_": "string_",
        "str_": "unicode_",
        "all": "alltrue",
        "any": "sometrue",
        "prod": "product",
        "cumprod": "cumproduct",
        "round": "round_",
        "trapezoid": "trapz",
        "vstack": "row_stack",
        "asmatrix": "mat",
    }
    for new, old in renamed.items():
        restore(numpy, **dict.fromkeys(old.split(), getattr(numpy, new)))

    def in1d(*args: Any, **options: Any) -> Any:
        return numpy.isin(*args, **options).ravel()

    def asfarray(values: object, dtype: object = float) -> Any:
        return numpy.asarray(values, dtype if numpy.issubdtype(dtype, numpy.inexact) else float)

    restore(numpy, NINF=-numpy.inf, in1d=in1d, asfarray=asfarray)
    restore(numpy, compat=SimpleNamespace(long=int, unicode=str))
