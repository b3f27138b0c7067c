"""For a config: custom_imports = dict(imports=["mmvoxel.replace.bevfusion"])"""

from .. import replace_ops

replace_ops("bevfusion")
