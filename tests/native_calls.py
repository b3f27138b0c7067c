"""Records native calls with all their memory, for tests/native/sanitized_replay.h to make again."""

import ctypes
import struct

import torch

from mmvoxel._native.arguments import Arguments
from mmvoxel._native.launch import Launcher
from op_case import every_case


def _extent(item):
    """Its address, its bytes, and whether it may hold pointers."""
    if not isinstance(item, torch.Tensor):
        return ctypes.addressof(item), ctypes.sizeof(item), True
    last = sum((size - 1) * step for size, step in zip(item.shape, item.stride()))
    return item.data_ptr(), (last + 1) * item.element_size() if item.numel() else 0, False


def _numbers(*values):
    return struct.pack(f"{len(values)}q", *values)


def _encode(op, arguments, every):
    held = [x for each in every for x in (each.struct, *each._held)]
    kinds = torch.Tensor, ctypes.Structure, ctypes.Array
    extents = {_extent(x) for x in held if isinstance(x, kinds)}
    # A pointer into a view goes to the largest block that has it, which is the view's base.
    blocks = [_extent(arguments.struct), *sorted(extents, key=lambda extent: -extent[1])]
    contents = [ctypes.string_at(start, size) if size else b"" for start, size, _ in blocks]
    pointers = []
    for holder, content in enumerate(contents):
        for at, (word,) in enumerate(struct.iter_unpack("q", content) if blocks[holder][2] else ()):
            inside = (
                (n, word - x) for n, (x, size, _) in enumerate(blocks) if 0 <= word - x < size
            )
            pointers += [_numbers(holder, 8 * at, *found) for found in list(inside)[:1]]
    sized = (_numbers(len(content)) + content for content in contents)
    return b"".join(
        [f"{op}\n".encode(), _numbers(len(blocks)), *sized, _numbers(len(pointers)), *pointers]
    )


def record(monkeypatch, calls):
    """Makes each (function, arguments) call. Returns the native calls, encoded."""
    every, encoded, start, run = [], [], Arguments.__init__, Launcher.run

    def starting(arguments, *given, **fields):
        every.append(arguments)
        start(arguments, *given, **fields)

    def recording(launcher, op, arguments):
        encoded.append(_encode(op, arguments, every))
        run(launcher, op, arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Arguments, "__init__", starting)
        patch.setattr(Launcher, "run", recording)
        for function, arguments in calls:
            every.clear()
            function(*arguments)
    return encoded


def record_every_case(monkeypatch):
    calls = [
        (case.call, arguments)
        for case in every_case()
        for dtype in case.dtypes
        for rows in (0, 1, 45)
        for arguments in case.calls(rows, dtype)
    ]
    return record(monkeypatch, calls)
