from __future__ import annotations

import os
from types import ModuleType
from typing import Callable, Mapping

from ...other_packages import patched
from ..repair import Repair, wrap

_FLAGS = " -bind-to none -map-by slot "


@Repair("torchpack", on=("torchpack.launch.launchers.drunner",))
def spell_mpirun_flags_in_full(module: ModuleType) -> None:
    """Lets `torchpack dist-run` start Open MPI 5, which needs two dashes before its flags."""
    execute = os.execve

    def respelled(shell: str, words: list[str], variables: Mapping[str, str]) -> None:
        *start, command = words
        execute(shell, [*start, command.replace(_FLAGS, _FLAGS.replace(" -", " --"), 1)], variables)

    def launch(original: Callable[[], None]) -> None:
        with patched(os, "execve", respelled):
            original()

    wrap(module, "main", launch)
