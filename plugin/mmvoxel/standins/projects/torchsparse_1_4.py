from ..packages.torchsparse import TORCHSPARSE
from ..project import Project, Settings, starts


def _is_asked_for(settings: Settings) -> bool:
    if "sparseconv_backend" in settings:
        return starts(settings, "sparseconv_backend", "torchsparse")
    return starts(settings, "type", "MinkUNetBackbone", "SPVCNN")  # whose default it is


PROJECT = Project(
    "TorchSparse 1.4",
    packages=(TORCHSPARSE["1.4"],),
    is_asked_for=_is_asked_for,
    version_marks=(r"(?<!_caches)\.[ck]maps\b",),
)
