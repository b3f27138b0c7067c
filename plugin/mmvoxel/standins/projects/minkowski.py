from ..packages.minkowski import MINKOWSKI
from ..project import Project, Settings, starts


def _is_asked_for(settings: Settings) -> bool:
    is_backend = starts(settings, "sparseconv_backend", "minkowski")
    return is_backend or starts(settings, "type", "MinkResNet", "TR3D")


PROJECT = Project("MinkowskiEngine", packages=(MINKOWSKI,), is_asked_for=_is_asked_for)
