"""For a config: custom_imports = dict(imports=["mmvoxel.replace.maptr"])"""

from .. import replace_ops

replace_ops("maptr")
