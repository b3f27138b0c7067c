"""Starts the stand-ins and the repairs in this process, and in each Python process under it.

The settings travel in an environment variable, which startup/sitecustomize.py reads.
"""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from .checkout import with_folders
from .no_gpu import stay_on_the_cpu
from .replacement import quietly, replace_and_repair
from .workers import repeated_as_one

_STARTUP = Path(__file__).resolve().with_name("startup")
_started: list[Launch] = []


def search_path() -> str:
    """PATH, on which `python` and `torchrun` are this environment's, activated or not."""
    folders = _STARTUP / "bin", os.environ.get("PATH", os.defpath), Path(sys.executable).parent
    return os.pathsep.join(map(str, folders))


@dataclass
class Launch:
    targets: list[str]
    folders: list[str]  # of the checkout, for Python's path
    everything: bool = False
    on_cpu: bool = False

    def start(self) -> None:
        """It lasts as long as the process. A second call does nothing."""
        if self in _started:
            return
        _started.append(self)
        sys.path[:] = with_folders(self.folders)
        # For a worker whose parent has since changed the environment.
        with repeated_as_one(start_from, json.dumps(asdict(self))):
            if self.on_cpu:
                stay_on_the_cpu()
            for target in self.targets:
                replace_and_repair(target, self.everything)

    def variables(self) -> dict[str, str]:
        """The environment variables with which another process gets this launch."""
        python_path = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
        return {
            "MMVOXEL_LAUNCH": json.dumps(asdict(self)),
            "MMVOXEL_PYTHON": sys.executable,
            "PATH": search_path(),
            "PYTHONPATH": os.pathsep.join(python_path),
        }


def start_from(settings: str) -> None:
    with quietly():
        Launch(**json.loads(settings)).start()
