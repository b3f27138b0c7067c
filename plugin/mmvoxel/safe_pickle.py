"""Opens pickles, and what `torch.save` wrote, without running any code of the file's.

torch's `weights_only` cannot serve: torch 1.9 lacks it, and before 2.6 a file can get round it.
"""

from __future__ import annotations

import collections
import contextlib
import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, Literal

import numpy as np
import torch

from .errors import InputError

_OLD_MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")  # the format before 1.6
_torch_load = torch.load  # our reader takes its place while a runner loads a file


def _dtype(description: str, *flags: Any) -> np.dtype:
    dtype = np.dtype(description, *flags)
    if dtype.kind not in "biufSU":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, and not of numbers or text")
    return dtype


def _from_buffer(
    data: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Literal["C", "F"]
) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def _scalar(dtype: np.dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype)[0].item() if data else ""


_PLAIN_NAMES: dict[str, Any] = {
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),
    "builtins.bytes": lambda: b"",
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "collections.OrderedDict": collections.OrderedDict,
    "numpy.core.multiarray._reconstruct": lambda *unused: np.empty(0),  # its state fills it
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.dtype": _dtype,
    "numpy.ndarray": None,  # only ever an argument of _reconstruct
}


class _RefusedName(pickle.UnpicklingError):
    """The pickle names a function or a class that is not allowed."""


class _PlainUnpickler(pickle.Unpickler):
    allowed = _PLAIN_NAMES

    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core", "numpy.core").replace(
            "__builtin__", "builtins"
        )
        if key not in self.allowed:
            raise _RefusedName(f"it names {module}.{name}")
        return self.allowed[key]


def read_plain_pickle(path: Path) -> Any:
    with open(path, "rb") as file:
        try:
            return _PlainUnpickler(file).load()
        except Exception as error:  # a corrupt pickle can raise anything
            raise InputError(
                f"{path} is not a whole pickle of plain and numpy values: {error!s:.200}"
            ) from None


class _Unread:
    """Stands in for mmengine's classes whose methods its checkpoints name. Nothing reads those."""

    def __setstate__(self, state: object) -> None:
        pass


def _method_of_unread(owner: object, name: str) -> None:
    if owner is not _Unread:
        raise _RefusedName("it names builtins.getattr")


def _is_type_name(name: str, value: object) -> bool:
    return isinstance(value, torch.dtype) or (isinstance(value, type) and name.endswith("Storage"))


class _TensorUnpickler(_PlainUnpickler):
    allowed = {  # noqa: RUF012
        **_PLAIN_NAMES,
        **{
            f"torch.{name}": each for name, each in vars(torch).items() if _is_type_name(name, each)
        },
        **{
            f"torch.cuda.{name}": each
            for name, each in vars(torch).items()
            if name.endswith("Storage")
        },
        "torch.Size": torch.Size,
        "torch.device": torch.device,
        "torch._utils._rebuild_parameter": torch._utils._rebuild_parameter,
        "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
        "builtins.dict": dict,
        "builtins.list": list,
        "builtins.range": range,
        "builtins.xrange": range,
        "builtins.getattr": _method_of_unread,
        "collections.Counter": collections.Counter,
        "collections.defaultdict": collections.defaultdict,
        "mmcv.utils.config.ConfigDict": collections.OrderedDict,
        "mmengine.config.config.ConfigDict": collections.OrderedDict,
        "mmengine.logging.history_buffer.HistoryBuffer": _Unread,
        "mmengine.optim.scheduler.param_scheduler.OneCycleParamScheduler": _Unread,
    }


_PICKLE_MODULE = SimpleNamespace(
    __name__=__name__,
    Unpickler=_TensorUnpickler,
    load=lambda file, **options: _TensorUnpickler(file, **options).load(),
)


def _refuse_programs(file: IO[bytes]) -> None:
    """torch.load would run a TorchScript archive."""
    start = file.read(32)
    file.seek(0)
    if start.startswith(b"PK\x03\x04"):
        records = torch._C.PyTorchFileReader(file).get_all_records()
        file.seek(0)
        if "constants.pkl" in records:
            raise _RefusedName("it is a TorchScript program")
    elif not start.startswith(b"\x80") or _OLD_MAGIC not in start:
        raise ValueError("it does not start like a file of torch.save")


def damaged_record(file: str | Path | IO[bytes]) -> str | None:
    """Of a path or an open file, the first record that fails its checksum. torch checks none."""
    # What is no archive at all is left for torch's reader to judge.
    with contextlib.suppress(Exception), zipfile.ZipFile(file) as archive:
        has_checksums = any(each.CRC for each in archive.infolist())  # torch.save may omit them
        return archive.testzip() if has_checksums else None
    return None


def read_torch_file(file: IO[bytes], name: str) -> Any:
    """Tensors, on the CPU, and plain and numpy values. A file with anything else is refused."""
    damaged = damaged_record(file)
    if damaged:
        raise InputError(
            f"{name} is damaged: its record {damaged!r:.60} fails its checksum. Copy it again, or "
            "use an earlier checkpoint."
        )
    try:
        file.seek(0)
        _refuse_programs(file)
        return _torch_load(file, map_location="cpu", pickle_module=_PICKLE_MODULE)
    except _RefusedName as error:
        raise InputError(
            f"{name} is refused, since opening it could run code: {error}. If you trust it, open "
            "it with torch.load and save only its state_dict."
        ) from None
    except Exception as error:  # a corrupt pickle can raise anything
        cause = (str(error) or type(error).__name__).splitlines()[0].partition(". ")[0]
        raise InputError(
            f"{name} is not a whole checkpoint ({cause:.200}); pass a .pth file that training wrote"
        ) from None
