"""Every change that mmvoxel makes to another project's state, besides replacing its ops.

They reach into what those projects keep private, so `TESTED_ON` lists each with its versions.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import pickle
import sys
from multiprocessing import spawn
from types import ModuleType
from typing import Any, Callable, ContextManager, Iterator

import numpy as np
import torch

from ...errors import MissingPackageError
from ...other_packages import has_mmcv1, is_installed, patched
from ..extensions import boxes
from ..runner_checkpoints import loader_class, loading_with, read_for_runner
from ..serving import ImportHook
from .no_gpu import on_the_cpu

_KITTI_MODULES = (
    "mmdet3d.core.evaluation.kitti_utils.rotate_iou",
    "mmdet3d.evaluation.functional.kitti_utils.rotate_iou",
    "pcdet.datasets.kitti.kitti_object_eval_python.rotate_iou",
)
_prepare_worker = spawn.get_preparation_data
_worker_calls: list[_Call] = []
_for_good = contextlib.ExitStack()


def _add_module(name: str, **contents: Any) -> None:
    vars(sys.modules.setdefault(name, ModuleType(name))).update(contents)


def numpy_aliases() -> None:
    """numpy 1.24 dropped `np.long` and its like, which the hosts' data loaders still use."""
    for alias, meant in {"long": np.int64, "int": int, "float": float, "bool": bool}.items():
        vars(np).setdefault(alias, meant)


def numba_errors() -> None:
    """mmdet3d 0.x and its forks import `numba.errors`, which moved in numba 0.50."""
    if is_installed("numba") and not importlib.util.find_spec("numba.errors"):
        sys.modules["numba.errors"] = importlib.import_module("numba.core.errors")


def _refusing(message: str, *args: Any, **options: Any) -> None:
    raise MissingPackageError(message)


def flash_attention() -> None:
    """MIT's BEVFusion imports it, which would have to be compiled, and never calls it."""
    refuse = functools.partial(_refusing, "FlashMHA needs flash_attn: pip install 'flash-attn<2'")
    if not is_installed("flash_attn"):
        _add_module("flash_attn.flash_attention", FlashMHA=refuse)


def other_datasets() -> None:
    """OpenPCDet imports what Argoverse 2 and shared memory need, even where it uses neither."""
    name = "pcdet.datasets.argo2.argo2_dataset"

    @contextlib.contextmanager
    def failing_only_when_used() -> Iterator[None]:
        try:
            yield
        except (ImportError, RuntimeError) as error:  # TorchScript refuses a newer kornia
            cause = f"Argo2Dataset needs av2 and kornia<0.7: {str(error).strip().splitlines()[0]}"
            _add_module(name, Argo2Dataset=functools.partial(_refusing, cause))

    _for_good.enter_context(ImportHook([name], failing_only_when_used))
    if not is_installed("SharedArray"):
        refuse = functools.partial(_refusing, "USE_SHARED_MEMORY needs: pip install SharedArray")
        _add_module("SharedArray", attach=refuse, create=refuse, delete=refuse)


def _wrap_on_import(module: str, name: str, method: str, wrapper: Callable[..., Any]) -> None:
    """Has a class's method call `wrapper(self, the original, ...)`."""

    def wrap() -> None:
        owner = getattr(sys.modules[module], name)
        original = getattr(owner, method)

        @functools.wraps(original)
        def wrapped(self: Any, *args: Any, **options: Any) -> Any:
            return wrapper(self, original, *args, **options)

        setattr(owner, method, wrapped)

    @contextlib.contextmanager
    def wrapping_afterwards() -> Iterator[None]:
        yield
        wrap()

    if module in sys.modules:
        wrap()
    _for_good.enter_context(ImportHook([module], wrapping_afterwards))


def _copy_output(module: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
    return output.clone()


def h3dnet_sum() -> None:
    """H3DNet adds in place to a ReLU's output, which today's autograd refuses."""

    def build(head: Any, original: Any, *args: Any, **options: Any) -> None:
        original(head, *args, **options)
        head.bbox_pred[0].register_forward_hook(_copy_output)

    module = "mmdet3d.models.roi_heads.bbox_heads.h3d_bbox_head"
    _wrap_on_import(module, "H3DBboxHead", "__init__", build)


def negative_background() -> None:
    """FCAF3D and ImVoxelNet label it -1, which mmdet's focal loss takes only on a GPU."""

    def forward(
        loss: Any, original: Any, pred: Any, target: Any, *args: Any, **options: Any
    ) -> Any:
        if target.dim() == 1 and pred.dim() == 2 and not pred.is_cuda:
            target = target.masked_fill(target < 0, pred.shape[1])
        return original(loss, pred, target, *args, **options)

    _wrap_on_import("mmdet.models.losses.focal_loss", "FocalLoss", "forward", forward)


def newer_mmcv() -> ContextManager[None]:
    """mmdet and mmdet3d assert an mmcv before 2.2, but run on 2.2 and on the onedl fork's 2.3."""
    mmcv: Any = importlib.import_module("mmcv") if is_installed("mmcv") else None
    if mmcv and mmcv.__version__.startswith(("2.2.", "2.3.")):
        return patched(mmcv, "__version__", "2.1.0")
    return contextlib.nullcontext()


def kitti_overlaps() -> None:
    """The hosts compute them in numba's CUDA, which needs a GPU and a toolkit that knows it."""
    for name in _KITTI_MODULES:
        _add_module(name, rotate_iou_gpu_eval=boxes.kitti_overlaps)


def _loads_only_weights() -> bool:
    return tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 6)


def own_checkpoints() -> None:
    """From 2.6, torch refuses the log and numpy values in a host's checkpoint. We read it then."""

    def load(torch_load: Any, file: Any, *args: Any, **options: Any) -> Any:
        try:
            return torch_load(file, *args, **options)
        except pickle.UnpicklingError:
            return read_for_runner(file)

    if _loads_only_weights() and (has_mmcv1() or is_installed("mmengine")):
        loader_class().load_checkpoint = loading_with(loader_class(), load)


def numpy_in_checkpoints() -> None:
    """From 2.6, torch refuses numpy's numbers, such as the rates in OpenPCDet's optimizer state."""
    if _loads_only_weights():
        rebuild = np.float64().__reduce__()[0]
        names: list[Any] = [
            (rebuild, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")
        ]
        names += [np.dtype, *(type(np.dtype(code)) for code in "?bBhHiIlLefd")]
        torch.serialization.add_safe_globals(names)


class _Call:
    """Unpickling it makes the call. A child does that before it imports the parent's script."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _prepare_with_calls(name: str) -> dict[str, Any]:
    data = _prepare_worker(name)
    finding_modules = _Call(spawn.prepare, {"sys_path": data["sys_path"]})
    return {**data, "mmvoxel": [finding_modules, *_worker_calls]}


def repeated_in_workers(function: Callable[..., Any], *arguments: Any) -> Callable[[], None]:
    """Has spawned processes, which start from nothing, make this call. Returns what ends that."""
    call = _Call(function, *arguments)
    _worker_calls.append(call)
    spawn.get_preparation_data = _prepare_with_calls

    def stop() -> None:
        _worker_calls.remove(call)
        if not _worker_calls:
            spawn.get_preparation_data = _prepare_worker

    return stop


def stay_on_the_cpu() -> None:
    """`on_the_cpu` for as long as the process lasts."""
    _for_good.enter_context(on_the_cpu())


def on_device(device: torch.device) -> ContextManager[None]:
    """For a project's code, which may take a GPU for granted."""
    return on_the_cpu() if device.type == "cpu" else contextlib.nullcontext()


# What no stack has is checked outside this repository, as docs/migration.md tells.
TESTED_ON = {
    numpy_aliases: "mmdet3d 1.4.0",
    numba_errors: "MapTR e03f097",
    flash_attention: "MIT's BEVFusion",
    other_datasets: "OpenPCDet 8caccce",
    h3dnet_sum: "mmdet3d 1.4.0",
    negative_background: "mmdet 3.3.0",
    newer_mmcv: "mmcv-lite 2.2.0, onedl-mmcv 2.3.6",
    numpy_in_checkpoints: "torch 2.13.0, torch 2.14.1",
    on_the_cpu: "torch 1.9.1, torch 2.14.1",
    kitti_overlaps: "mmdet3d 1.0.0rc6, mmdet3d 1.4.0",
    own_checkpoints: "mmengine 0.10.7, torch 2.13.0, torch 2.14.1",
    repeated_in_workers: "Python 3.8, Python 3.11",
}
