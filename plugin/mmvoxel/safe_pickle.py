"""Opens pickles, and what `torch.save` wrote, without running any code of the file's.

torch's `weights_only` cannot serve: torch 1.9 lacks it, and before 2.6 a file can get round it.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import datetime
import inspect
import pickle
import sys
import tarfile
import zipfile
from pathlib import Path, PosixPath, PurePosixPath
from types import ModuleType, SimpleNamespace
from typing import IO, Any, Iterator, Literal

import numpy as np
import torch

from .errors import InputError

_OLD_MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")  # the format before 1.6
_SAME_MODULES = {"__builtin__": "builtins", "pathlib._local": "pathlib"}  # in other Pythons
# What dataclasses and argparse give a class. None of these acts on the values that it holds.
_METHODS_OF_RECORDS = {
    *("__init__", "__post_init__", "__replace__", "__repr__", "__eq__", "__contains__"),
    *("__annotate_func__", "_get_args", "_get_kwargs"),
}


def _dtype(description: str, *flags: Any) -> np.dtype:
    dtype = np.dtype(description, *flags)
    if dtype.kind not in "biufSU":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, and not of numbers or text")
    return dtype


def _from_buffer(
    data: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Literal["C", "F"]
) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def _numpy_scalar(dtype: np.dtype, data: bytes) -> np.generic:
    return np.frombuffer(data, dtype)[0] if data else dtype.type()


_PLAIN_NAMES: dict[str, Any] = {
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),
    "builtins.bytes": lambda: b"",
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "collections.OrderedDict": collections.OrderedDict,
    "numpy.core.multiarray._reconstruct": lambda *unused: np.empty(0),  # its state fills it
    "numpy.core.multiarray.scalar": lambda *stored: _numpy_scalar(*stored).item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.dtype": _dtype,
    "numpy.ndarray": None,  # only ever an argument of _reconstruct
}


class _RefusedName(pickle.UnpicklingError):
    """The pickle names a function or a class that is not allowed."""


class _PlainUnpickler(pickle.Unpickler):
    allowed = _PLAIN_NAMES

    def find_class(self, module: str, name: str) -> Any:
        key = f"{_SAME_MODULES.get(module, module)}.{name}".replace("numpy._core", "numpy.core")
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


def _record_maker(module: str, name: str) -> type | None:
    """Makes empty objects of a class that is imported already and only holds values, as a
    dataclass does. The file then sets their attributes, but cannot call `__init__`."""
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if type(kind) is not type or kind is object:
        return None
    members = (each for base in kind.__mro__[:-1] for each in vars(base).items())
    methods = {key for key, x in members if inspect.isroutine(x) or isinstance(x, property)}
    if methods - _METHODS_OF_RECORDS:
        return None
    return type(name, (), {"__new__": lambda maker: object.__new__(kind)})


def _names_in(module: ModuleType, *names: str) -> dict[str, Any]:
    """Those that this version of it has."""
    return {f"{module.__name__}.{x}": vars(module)[x] for x in names if x in vars(module)}


_DTYPES = [name for name, each in vars(torch).items() if isinstance(each, torch.dtype)]
_STORAGES = [name for name in vars(torch) if name.endswith("Storage")]
_KINDS = "Double", "Float", "Half", "Long", "Int", "Short", "Char", "Byte"
_CONFIG_DICTS = (
    *("mmcv.utils.config.ConfigDict", "mmengine.config.config.ConfigDict"),
    *("addict.addict.Dict", "easydict.EasyDict", "yacs.config.CfgNode"),
)


class _TensorUnpickler(_PlainUnpickler):
    allowed = {  # noqa: RUF012
        **_PLAIN_NAMES,
        **_names_in(torch, *_DTYPES, *_STORAGES, "Size", "device"),
        **{f"torch.cuda.{name}": vars(torch)[name] for name in _STORAGES},
        # The tar format names each tensor's type, and does not use it.
        **{f"torch.{place}{kind}Tensor": None for place in ("", "cuda.") for kind in _KINDS},
        **_names_in(torch._utils, "_rebuild_parameter", "_rebuild_sparse_tensor"),
        **_names_in(torch._utils, "_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3"),
        **_names_in(torch.serialization, "_get_layout"),
        **_names_in(torch.nn.parameter, "Parameter"),
        **_names_in(builtins, "bool", "complex", "dict", "float", "int", "list", "range", "slice"),
        **_names_in(collections, "Counter", "defaultdict", "deque"),
        **_names_in(datetime, "date", "datetime", "timedelta", "timezone"),
        **{f"pathlib.{each.__name__}": each for each in (PosixPath, PurePosixPath)},
        **dict.fromkeys(_CONFIG_DICTS, collections.OrderedDict),
        "builtins.long": int,
        "builtins.xrange": range,
        "builtins.getattr": _method_of_unread,
        "types.SimpleNamespace": SimpleNamespace,
        "mmengine.logging.history_buffer.HistoryBuffer": _Unread,
        "mmengine.optim.scheduler.param_scheduler.OneCycleParamScheduler": _Unread,
    }


class _Settings(dict):
    """Stands in for the dicts of configs, whose keys are also their attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class _DataUnpickler(_TensorUnpickler):
    """For a project's own data, which keeps its types."""

    allowed = {  # noqa: RUF012
        **_TensorUnpickler.allowed,
        **dict.fromkeys(_CONFIG_DICTS, _Settings),
        "numpy.core.multiarray.scalar": _numpy_scalar,
    }

    def find_class(self, module: str, name: str) -> Any:
        return _record_maker(module, name) or super().find_class(module, name)


def _as_module(unpickler: type[pickle.Unpickler]) -> SimpleNamespace:
    """What torch.load takes as its `pickle_module`."""
    return SimpleNamespace(
        __name__=__name__,
        Unpickler=unpickler,
        load=lambda file, **options: unpickler(file, **options).load(),
    )


@contextlib.contextmanager
def _rewinding(file: IO[bytes]) -> Iterator[IO[bytes]]:
    start = file.tell()
    try:
        yield file
    finally:
        file.seek(start)


def _is_tar(file: IO[bytes]) -> bool:
    """torch's first format. torch unpacks it, and would follow a link in it."""
    try:
        with _rewinding(file), tarfile.open(fileobj=file, mode="r:") as archive:
            members = archive.getmembers()
    except tarfile.TarError:
        return False
    if not all(each.isreg() and not each.issparse() for each in members):
        raise _RefusedName("it is an archive of more than plain files")
    return True


def _refuse_programs(file: IO[bytes]) -> None:
    """torch.load would run a TorchScript archive."""
    with _rewinding(file):
        start = file.read(32)
    if start.startswith(b"PK\x03\x04"):
        with _rewinding(file):
            records = torch._C.PyTorchFileReader(file).get_all_records()
        if "constants.pkl" in records:
            raise _RefusedName("it is a TorchScript program")
    elif not (_is_tar(file) or (start.startswith(b"\x80") and _OLD_MAGIC in start)):
        raise ValueError("it does not start like a file of torch.save")


def damaged_record(file: str | Path | IO[bytes]) -> str | None:
    """Of a path or an open file, the first record that fails its checksum. torch checks none."""
    # What is no archive at all is left for torch's reader to judge.
    with contextlib.suppress(Exception), zipfile.ZipFile(file) as archive:
        has_checksums = any(each.CRC for each in archive.infolist())  # torch.save may omit them
        return archive.testzip() if has_checksums else None
    return None


def refuse_damaged(file: IO[bytes], name: str) -> None:
    with _rewinding(file):
        damaged = damaged_record(file)
    if damaged:
        raise InputError(
            f"{name} is damaged: its record {damaged!r:.60} fails its checksum. Copy it again, or "
            "use an earlier checkpoint."
        )


def read_torch_file(
    file: IO[bytes], name: str, map_location: Any = "cpu", is_data: bool = False, **options: Any
) -> Any:
    """Tensors, and plain and numpy values. A file with anything else is refused.

    With `is_data`, it may also hold objects of classes that only hold values, and numpy's numbers
    do not become Python's. `map_location` and the other options are those of torch.load.
    """
    refuse_damaged(file, name)
    module = _as_module(_DataUnpickler if is_data else _TensorUnpickler)
    try:
        _refuse_programs(file)
        # Not by the name torch.load, since our reader takes its place.
        return torch.serialization.load(file, map_location, module, **options)
    except _RefusedName as error:
        raise InputError(
            f"{name} is refused, since opening it could run code: {error}. If you trust it, open "
            "it with torch.load(file, weights_only=False), and save only its state_dict."
        ) from None
    except Exception as error:  # a corrupt pickle can raise anything
        if isinstance(error, RuntimeError) and "CUDA" in str(error):  # no fault of the file's
            raise
        cause = (str(error) or type(error).__name__).splitlines()[0].partition(". ")[0]
        raise InputError(
            f"{name} is not a whole checkpoint ({cause:.200}); pass a .pth file that training wrote"
        ) from None
