from types import ModuleType

from ..repair import Repair, restore


@Repair("matplotlib>=3.6", on=("matplotlib.style",))
def restore_seaborn_styles(style: ModuleType) -> None:
    """Restores the old names of styles, such as `seaborn-whitegrid`."""
    for name, settings in list(style.library.items()):
        style.library.setdefault(name.replace("seaborn-v0_8", "seaborn"), settings)


@Repair("matplotlib>=3.9", on=("matplotlib.pyplot",))
def restore_get_cmap(pyplot: ModuleType) -> None:
    """Restores `cm.get_cmap`."""
    restore(pyplot.cm, get_cmap=pyplot.get_cmap)
