from ..packages.apex import APEX
from ..packages.flash_attn import FLASH_ATTN
from ..packages.spconv import CUMM, SPCONV
from ..packages.torch_scatter import TORCH_SCATTER
from ..project import Project, starts

PROJECT = Project(
    "OpenPCDet",
    own_packages=("pcdet",),
    generates_version=True,
    packages=(SPCONV,),
    spare_packages=(TORCH_SCATTER, FLASH_ATTN, CUMM, APEX),
    is_asked_for=lambda settings: starts(settings, "sparseconv_backend", "spconv"),
    optional_packages=("av2", "kornia"),
)
