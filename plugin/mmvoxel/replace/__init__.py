"""Importing `mmvoxel.replace.TARGET` calls `replace_ops`, so that a config can.

For example: custom_imports = dict(imports=["mmvoxel.replace.maptr"])

The module for the target "torchsparse==2.1" is `mmvoxel.replace.torchsparse_2_1`.
"""

import re
from types import ModuleType

from ..standins import TARGETS, target_of
from ..standins.import_hooks import ModuleServer
from ..standins.replacement import replace_ops


class _TargetServer(ModuleServer):
    def exec_module(self, module: ModuleType) -> None:
        replace_ops(target_of(module.__name__.rpartition(".")[2]))


_names = [f"{__name__}.{re.sub(r'==|[.]', '_', target)}" for target in TARGETS]
_TargetServer({name: ModuleType(name) for name in _names}).start()
