from ..packages.torchsparse import TORCHSPARSE
from ..project import Project, Settings, starts


def _is_asked_for(settings: Settings) -> bool:
    if "sparseconv_backend" in settings:
        return starts(settings, "sparseconv_backend", "torchsparse")
    return starts(settings, "type", "MinkUNetBackbone", "SPVCNN")  # whose default it is


PROJECT = Project("torchsparse", packages=(TORCHSPARSE,), is_asked_for=_is_asked_for)
