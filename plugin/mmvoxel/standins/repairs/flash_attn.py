from types import ModuleType

from ..repair import Repair, refusing


@Repair("flash_attn", on=("flash_attn.flash_attention",), if_absent=True, target="bevfusion")
def allow_unused_import(module: ModuleType) -> None:
    """Lets MIT's BEVFusion import `FlashMHA`, which it never calls."""
    vars(module).update(FlashMHA=refusing("FlashMHA needs flash_attn: pip install 'flash-attn<2'"))
