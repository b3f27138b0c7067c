from ..packages.torchsparse import TORCHSPARSE
from ..project import Project
from .torchsparse_1_4 import PROJECT as EARLIER

TUNING = r"\btorchsparse(\.|\.utils\.| import )(backends|tune)\b"
PROJECT = Project(
    "TorchSparse 2.0",
    packages=(TORCHSPARSE["2.0"],),
    version_marks=(*EARLIER.version_marks, TUNING),
)
