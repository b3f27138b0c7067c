"""For a config: custom_imports = dict(imports=["mmvoxel.replace.mmdet3d0"])"""

from .. import replace_ops

replace_ops("mmdet3d0")
