"""Importing `mmvoxel.replace.TARGET` calls `replace_ops`, so that a config can.

For example: custom_imports = dict(imports=["mmvoxel.replace.maptr"])
"""

from types import ModuleType

from ..standins import TARGETS
from ..standins.import_hooks import ModuleServer
from ..standins.replacement import replace_ops


class _TargetServer(ModuleServer):
    def exec_module(self, module: ModuleType) -> None:
        replace_ops(module.__name__.rpartition(".")[2])


_names = [f"{__name__}.{target}" for target in TARGETS]
_TargetServer({name: ModuleType(name) for name in _names}).start()
