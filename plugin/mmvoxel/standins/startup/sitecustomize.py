"""`mmvoxel run` puts this folder on PYTHONPATH, so that each Python under it starts with this file.

That may be any Python, such as the system's, so this file imports nothing new at its top.
"""

import importlib.util
import os
import sys
from importlib.machinery import PathFinder

_HERE = os.path.dirname(os.path.abspath(__file__))


def _import_from(name: str, folders: "list[str]") -> None:
    spec = PathFinder.find_spec(name, folders)
    if spec and spec.loader:
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start(settings: str) -> None:
    # The same copy of mmvoxel, even if a script has set another PYTHONPATH.
    _import_from("mmvoxel", [os.path.normpath(os.path.join(_HERE, "../../.."))])
    importlib.import_module("mmvoxel.standins.launch").start_from(settings)


def _main() -> None:
    # The file that this one hides, such as Debian's.
    _import_from(__name__, [each for each in sys.path if os.path.abspath(each) != _HERE])
    settings = os.environ.get("MMVOXEL_LAUNCH")
    is_tracker = "multiprocessing.resource_tracker" in " ".join(getattr(sys, "orig_argv", ()))
    if settings and not is_tracker and importlib.util.find_spec("torch"):
        try:
            _start(settings)
        except Exception:  # Python would carry on, without the stand-ins
            sys.excepthook(*sys.exc_info())
            sys.stderr.flush()
            os._exit(1)


_main()
