"""For a config: custom_imports = dict(imports=["mmvoxel.replace.torch_scatter"])"""

from .. import replace_ops

replace_ops("torch_scatter")
