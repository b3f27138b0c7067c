"""Puts our functions into one extension, or stands in for it if it does not load."""

from __future__ import annotations

import functools
import logging
import sys
from typing import Any, Callable, Iterable

import torch
from torch import Tensor

from ..errors import MissingOpError, MissingPackageError
from .compiled import MMCV, Extension, StandIn
from .extensions import shims_for
from .import_hooks import ModuleServer, rebind
from .shims import Functions, Shim

logger = logging.getLogger("mmvoxel")


def runs_on(shims: Iterable[Shim], theirs: Functions, device: torch.device) -> bool:
    """Whether a compiled extension is known to have kernels for this GPU."""
    shim = next((each for each in shims if each.probe and each.functions.keys() & theirs), None)
    if not (shim and shim.probe):
        return False
    try:
        # A launch that was not checked leaves its error to the next of torch's kernels.
        found = shim.probe(theirs, device).float().add(0).cpu()
    except (RuntimeError, KeyError, TypeError):
        return False
    expected = shim.probe(shim.functions, device).float().cpu()
    return found.shape == expected.shape and torch.allclose(found, expected, atol=0.01)


class ExtensionSwap:
    """It outlives an undo, since modules keep the functions and the stand-in that it gave them."""

    def __init__(self, extension: Extension) -> None:
        self.extension, self.compiled = extension, extension.load()
        self.is_active = self.everything = False
        self._shims: dict[str, Shim] = {}  # by function
        self._entries: Functions = {}
        self._theirs: Functions = {}
        self._runs_on_gpu: dict[torch.device, bool] = {}
        self._stand_in = StandIn(extension, self._entry)

    def _entry(self, name: str) -> Callable[..., Any]:
        if name not in self._entries:
            self._entries[name] = functools.partial(self._call, name)
        return self._entries[name]

    def _original_runs(self, name: str, arguments: tuple[object, ...]) -> bool:
        device = next((x.device for x in arguments if isinstance(x, Tensor)), torch.device("cpu"))
        if device.type != "cuda":  # another accelerator's op is the project's, as we have none
            return device.type != "cpu" or name in self._shims[name].has_cpu_kernels
        if device not in self._runs_on_gpu:
            self._runs_on_gpu[device] = runs_on(self._shims.values(), self._theirs, device)
            if not self._runs_on_gpu[device]:
                logger.warning(
                    "%s is not known to run on %s, so mmvoxel's kernels do",
                    self.extension.name,
                    device,
                )
        return self._runs_on_gpu[device]

    def _call(self, name: str, /, *args: Any, **options: Any) -> Any:
        shim, theirs = self._shims.get(name) if self.is_active else None, self._theirs.get(name)
        ours = shim.functions[name] if shim else None
        if shim and theirs and not (self.everything or shim.order):
            ours = None if self._original_runs(name, args) else ours
        function = ours or theirs
        if function is None:
            raise self._refusal(name)
        return function(*args, **options)

    def _refusal(self, name: str) -> Exception:
        extension = self.extension.name
        if not self.is_active:
            return MissingPackageError(
                f"{extension} is not compiled, and its replacement was undone; call "
                "mmvoxel.replace_ops again"
            )
        remedy = (
            "install an mmcv with ops"
            if extension == MMCV
            else "build it with its project's setup.py"
        )
        return MissingOpError(
            f"{name} of {extension} is not compiled, and mmvoxel has no op in its place; {remedy}, "
            "or use a model that does not call it"
        )

    def start(self, order: str) -> None:
        self._shims = {name: x for x in shims_for(self.extension, order) for name in x.functions}
        self.is_active, self.order = True, order
        self.compiled = sys.modules.get(self.extension.name) or self.compiled
        self._server = ModuleServer({self.extension.name: self.compiled or self._stand_in})
        self._server.start()
        if self.compiled:
            self._theirs = dict(vars(self.compiled))
            entries = {name: self._entry(name) for name in self._shims}
            rebind(self._theirs, entries, self.compiled)

    def undo(self) -> None:
        self.is_active = self.everything = False
        self._server.stop()
        if self.compiled:
            rebind(self._entries, self._theirs, self.compiled)
        else:
            self._server.withdraw()
