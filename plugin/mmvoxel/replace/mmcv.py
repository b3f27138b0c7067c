"""For a config: custom_imports = dict(imports=["mmvoxel.replace.mmcv"])"""

from .. import replace_ops

replace_ops("mmcv")
