"""For a config: custom_imports = dict(imports=["mmvoxel.replace.spconv"])"""

from .. import replace_ops

replace_ops("spconv")
