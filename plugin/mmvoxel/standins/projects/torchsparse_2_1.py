from ..packages.torchsparse import TORCHSPARSE
from ..project import Project
from .torchsparse_2_0 import TUNING

PROJECT = Project(
    "TorchSparse 2.1",
    packages=(TORCHSPARSE["2.1"],),
    version_marks=(
        TUNING,
        r"\._caches(\.[ck]maps\b| *= *[\w.]+\._caches\b)",
        r"\b(get_default|set_global)_conv_config\b|\bset_(conv|kmap|downsample)_mode\b",
        r"\b(GPUHashTable|generative_add|utils\.tensor_cache|set_allow_negative_coordinates)\b",
        r"\bSparseTensor\([^()]*\bspatial_range *=",
        r"\bspnn\.Conv3d\([^()]*\b(padding|generative) *=",
    ),
)
