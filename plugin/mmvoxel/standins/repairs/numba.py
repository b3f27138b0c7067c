import functools
import sys
from types import ModuleType
from typing import Any

from ..repair import Repair


@Repair("numba>=0.50")
def restore_errors_module(numba: ModuleType) -> None:
    """Restores `numba.errors`, which mmdet3d 0.x and its forks import."""
    sys.modules.setdefault("numba.errors", numba.core.errors)


@Repair("numba>=0.59")
def fall_back_to_python(numba: ModuleType) -> None:
    """Runs as Python a `@numba.jit` function that does not compile, as numba once did."""
    original = numba.jit

    @functools.wraps(original)
    def jit(*args: Any, **options: Any) -> Any:
        if options.get("nopython") or options.get("forceobj"):
            return original(*args, **options)
        options.pop("nopython", None)
        if args and callable(args[0]):
            return _with_fallback(original(*args, **options), numba)
        return lambda function: _with_fallback(original(*args, **options)(function), numba)

    vars(numba).update(jit=jit)  # and not its copies, which `vectorize` calls


def _with_fallback(dispatcher: Any, numba: ModuleType) -> Any:
    """It must stay numba's own kind of object, so that compiled functions can call it."""
    if numba.config.DISABLE_JIT:
        return dispatcher
    compile_for = dispatcher._compile_for_args

    def as_python(*args: Any) -> Any:
        omitted = numba.core.dispatcher.OmittedArg
        return dispatcher.py_func(*(x.value if isinstance(x, omitted) else x for x in args))

    def compile_or_not(*args: Any) -> Any:
        try:
            return compile_for(*args)
        except numba.core.errors.TypingError:
            return as_python

    dispatcher._compile_for_args = compile_or_not
    return dispatcher
