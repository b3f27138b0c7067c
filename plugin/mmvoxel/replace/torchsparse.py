"""For a config: custom_imports = dict(imports=["mmvoxel.replace.torchsparse"])"""

from .. import replace_ops

replace_ops("torchsparse")
