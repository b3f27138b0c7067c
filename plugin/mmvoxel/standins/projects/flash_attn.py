from ..packages.flash_attn import FLASH_ATTN
from ..project import Project

PROJECT = Project("flash_attn", packages=(FLASH_ATTN,), needs_gpu=True)
