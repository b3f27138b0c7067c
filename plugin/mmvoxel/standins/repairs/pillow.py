from types import ModuleType

from ..repair import Repair, restore


@Repair("PIL>=10", on=("PIL.Image",))
def restore_filter_names(image: ModuleType) -> None:
    """Restores `Image.ANTIALIAS`, `LINEAR` and `CUBIC`."""
    restore(image, ANTIALIAS=image.LANCZOS, LINEAR=image.BILINEAR, CUBIC=image.BICUBIC)
