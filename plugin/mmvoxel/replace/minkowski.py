"""For a config: custom_imports = dict(imports=["mmvoxel.replace.minkowski"])"""

from .. import replace_ops

replace_ops("minkowski")
