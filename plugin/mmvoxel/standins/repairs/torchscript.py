from types import ModuleType

from ..repair import Repair, restore


@Repair("torch>=2.15", on=("torch.jit",))
def restore_script(jit: ModuleType) -> None:
    """Restores `@torch.jit.script`, which only made code faster. The code runs as Python."""
    restore(jit, script=_uncompiled, script_method=_uncompiled)


def _uncompiled(code: object, *args: object, **options: object) -> object:
    return code
