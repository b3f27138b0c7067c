from types import ModuleType

from ..packages.flash_attn import OF_VERSION_1
from ..repair import Repair


@Repair("flash_attn>=2", on=("flash_attn.flash_attn_interface",))
def restore_unpadded_functions(module: ModuleType) -> None:
    """Gives back version 1's `flash_attn_unpadded_*` functions, on torch's attention."""
    vars(module).update(OF_VERSION_1)
