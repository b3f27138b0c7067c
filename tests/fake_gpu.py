"""Lets the Python CUDA branches run without a GPU, and counts what they would ask of one.

A "CUDA" tensor is a CPU tensor with a mark on its storage. This checkout's code sees it on cuda:0,
and torch's own code sees the truth. mmvoxel's kernels run through their CUDA launch sequences, on
the host. Mixing devices raises, as it would on a GPU. Each torch op counts as one launch.
"""

import collections
import contextlib
import sys
from types import SimpleNamespace

import torch
import torch._dynamo  # now, as it would look for the CUDA parts of a CPU build of torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mmvoxel._native import abi, loader
from support import ROOT

CUDA = torch.device("cuda", 0)
# A tensor that torch's own code makes "on the same device" could be on either.
HOST, PINNED, GPU, EITHER = None, "pinned", "gpu", "either"
FACTORIES = """arange as_tensor empty eye full full_like linspace logspace ones ones_like rand
rand_like randint randn randperm range tensor zeros zeros_like"""
NO_KERNEL = {
    "empty",
    "empty_like",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "_unsafe_view",
}
READ_BACK = {
    "_local_scalar_dense",
    "_unique2",
    "bincount",
    "equal",
    "is_nonzero",
    "masked_select",
    "nonzero",
    "repeat_interleave",
    "unique_consecutive",
    "unique_dim",
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
NONDETERMINISTIC = {
    "grid_sampler_2d_backward",
    "upsample_bilinear2d_backward",
    "upsample_linear1d_backward",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
}
REAL = torch._C.TensorBase


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "place", HOST)


def _mark(tensor, place):
    tensor.untyped_storage().place = place
    return tensor


def _caller():
    """The nearest frame that is not this file's, nor torch's dispatch machinery."""
    frame = sys._getframe(1)
    plumbing = (__file__, "fake_machine.py", "_compile.py", "eval_frame.py", "_python_dispatch.py")
    while frame.f_code.co_filename.endswith(plumbing):
        frame = frame.f_back
    return frame


def _names_cuda(value):
    if type(value) is int:
        return True
    return isinstance(value, (str, torch.device)) and torch.device(value).type == "cuda"


class _Transfer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, gpu, place):
        ctx.back = gpu, place_of(tensor)
        with gpu.making(place):
            return tensor.clone()

    @staticmethod
    def backward(ctx, gradient):
        return _Transfer.apply(gradient, *ctx.back), None, None


class _Library:
    """Sends each call to the CPU code or to the CUDA launch sequences, by its context."""

    def __init__(self, on_cpu, on_gpu):
        self._on_cpu, self._on_gpu = on_cpu, on_gpu

    def __getattr__(self, name):
        def call(*arguments):
            if not arguments or getattr(arguments[0]._obj, "device", -1) < 0:
                return getattr(self._on_cpu, name)(*arguments)
            context = arguments[0]._obj
            device, context.device = context.device, -1  # there, they stand in for the CPU's
            context.threads = context.threads or 1
            status = getattr(self._on_gpu, name)(*arguments)
            context.device = device
            if status != abi.BAD_INDEX or not hasattr(self._on_gpu, "faults"):
                return status
            self._on_gpu.faults.append(self._on_gpu.mmv_last_error().decode())
            return abi.OK  # a GPU reports it later

        return getattr(self._on_gpu, name) if name == "mmv_last_error" else call


class FakeGpu(TorchDispatchMode):
    def __init__(self, host_library, monkeypatch):
        super().__init__()
        self.library, self._forced = host_library, []
        self.reset()
        both = _Library(loader.library(), host_library)
        monkeypatch.setattr(loader, "library", lambda: both)
        self._patch_tensors(monkeypatch)
        self._patch_torch(monkeypatch)

    def reset(self):
        self.torch_launches, self.torch_waits = collections.Counter(), collections.Counter()
        self.largest_buffer = 0
        self._native_before = self.library.mmv_device_launches(), self.library.mmv_device_waits()

    @property
    def launches(self):
        native = self.library.mmv_device_launches() - self._native_before[0]
        return native + sum(self.torch_launches.values())

    @property
    def waits(self):
        native = self.library.mmv_device_waits() - self._native_before[1]
        return native + sum(self.torch_waits.values())

    def _caller_sees_it(self):
        return _caller().f_code.co_filename.startswith(str(ROOT))

    def _wait(self, cause):
        frame = _caller()
        self.torch_waits[f"{cause} at {frame.f_code.co_filename}:{frame.f_lineno}"] += 1

    @contextlib.contextmanager
    def making(self, place):
        self._forced.append(place)
        try:
            yield
        finally:
            self._forced.pop()

    def _move(self, tensor, to_gpu, non_blocking=False):
        if (place_of(tensor) == GPU) == to_gpu:
            return tensor
        self.torch_launches["copy between devices"] += 1
        if not (non_blocking and place_of(tensor) == PINNED):
            self._wait("copy to the GPU" if to_gpu else "copy to the host")
        return _Transfer.apply(tensor, self, GPU if to_gpu else HOST)

    def _patch_tensors(self, monkeypatch):
        def to(tensor, *given, non_blocking=False, **named):
            to_gpu, dtypes = None, []
            for each in (*given, named.pop("device", None)):
                if isinstance(each, Tensor):
                    to_gpu, dtypes = place_of(each) == GPU, [each.dtype]
                elif isinstance(each, torch.dtype):
                    dtypes = [each]
                elif _names_cuda(each) or (
                    isinstance(each, (str, torch.device)) and self._caller_sees_it()
                ):
                    to_gpu = _names_cuda(each)
            tensor = REAL.to(tensor, *dtypes, **named) if dtypes or named else tensor
            return tensor if to_gpu is None else self._move(tensor, to_gpu, non_blocking)

        def tolist(tensor):
            return REAL.tolist(self._move(tensor.detach(), False))

        def numpy(tensor, **options):
            if place_of(tensor) == GPU:
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            return REAL.numpy(tensor, **options)

        def new_tensor(tensor, *given, device=None, **named):
            with self.making(HOST):
                made = REAL.new_tensor(tensor, *given, **named)
            return self._move(made, _names_cuda(device) if device else place_of(tensor) == GPU)

        def deep_copy(tensor, memo, real=Tensor.__deepcopy__):
            with self.making(place_of(tensor)):
                return _mark(real(tensor, memo), place_of(tensor))

        def is_cuda(tensor):
            return self._caller_sees_it() and place_of(tensor) == GPU

        replacements = dict(
            to=to,
            tolist=tolist,
            __deepcopy__=deep_copy,
            numpy=numpy,
            new_tensor=new_tensor,
            is_cuda=property(is_cuda),
            device=property(lambda x: CUDA if is_cuda(x) else REAL.device.__get__(x)),
            cuda=lambda tensor, device=None, non_blocking=False: self._move(
                tensor, True, non_blocking
            ),
            type_as=to,
            get_device=lambda tensor: 0 if is_cuda(tensor) else -1,
            cpu=lambda tensor: self._move(tensor, False),
            pin_memory=lambda tensor: _mark(tensor.clone(), PINNED),
        )
        for name, replacement in replacements.items():
            monkeypatch.setattr(Tensor, name, replacement)

    def _patch_torch(self, monkeypatch):
        def on_any_device(name, factory):
            def make(*given, **named):
                if not _names_cuda(named.get("device")):
                    return factory(*given, **named)
                if name in ("tensor", "as_tensor"):
                    self._wait("copy to the GPU")
                with self.making(GPU):
                    made = _mark(factory(*given, **{**named, "device": "cpu"}), GPU)
                self._count(name, [made])
                return made

            return make

        def move_module(module, *given):
            for dtype in (each for each in given if isinstance(each, torch.dtype)):
                module_to(module, dtype)
            for device in (each for each in given if not isinstance(each, torch.dtype)):
                for tensor in (*module.parameters(), *module.buffers()):
                    _mark(tensor, GPU if _names_cuda(device) else HOST)
            return module

        @contextlib.contextmanager
        def autocast(device_type, dtype=None, enabled=True):
            dtype = dtype or (torch.float16 if device_type == "cuda" else torch.bfloat16)
            torch.set_autocast_dtype("cuda", dtype)
            torch.set_autocast_enabled("cuda", enabled and device_type == "cuda")
            try:
                with real_autocast("cpu", dtype, enabled):
                    yield
            finally:
                torch.set_autocast_enabled("cuda", False)
                torch.set_autocast_dtype("cuda", torch.float16)

        @contextlib.contextmanager
        def capture(graph):
            self.library.mmv_capture(True)
            before = self.torch_launches.total()
            try:
                yield
            finally:
                self.library.mmv_capture(False)
            assert self.torch_launches.total() == before, "only native launches can be replayed"

        graph = SimpleNamespace(replay=self.library.mmv_replay)
        monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graph)
        monkeypatch.setattr(torch.cuda, "graph", capture)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
        module_to, real_autocast = torch.nn.Module.to, torch.autocast
        for name in FACTORIES.split():
            monkeypatch.setattr(torch, name, on_any_device(name, getattr(torch, name)))
        for name in ("new_empty", "new_full", "new_ones", "new_zeros"):
            monkeypatch.setattr(Tensor, name, on_any_device(name, getattr(Tensor, name)))
        # An op that comes through the dispatcher runs outside this mode.
        like = torch.empty_like
        monkeypatch.setattr(
            torch, "empty_like", lambda x, **named: _mark(like(x, **named), place_of(x))
        )
        monkeypatch.setattr(torch.nn.Module, "to", move_module)
        monkeypatch.setattr(torch, "autocast", autocast)
        monkeypatch.delattr(torch._C, "_cuda_getCurrentRawStream", raising=False)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))

    def _count(self, name, outputs):
        self.torch_launches[name] += name not in NO_KERNEL and any(map(Tensor.numel, outputs))
        sizes = (each.untyped_storage().nbytes() for each in outputs)
        self.largest_buffer = max([self.largest_buffer, *sizes])

    def _follow_cudas_rules(self, name, args, inputs):
        on_host = [each for each in inputs if place_of(each) in (HOST, PINNED)]
        masks = name in INDEXING and any(x is not None and x.dtype == torch.bool for x in args[1])
        may_mix = name in ("copy_", "index") or (name in INDEXING and place_of(args[0]) == GPU)
        copies = on_host and may_mix
        if name in READ_BACK or masks or copies:
            self._wait(name)
        if not copies and any(each.dim() for each in on_host) and not name.startswith("_foreach"):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if name in NONDETERMINISTIC and torch.are_deterministic_algorithms_enabled():
            raise RuntimeError(f"{name} does not have a deterministic implementation")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        inputs = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        places = {*map(place_of, inputs)}
        if self._forced:
            place = self._forced[-1]
        elif GPU in places:
            place = GPU
            self._follow_cudas_rules(name, args, inputs)
        else:
            in_backward = torch._C._current_graph_task_id() != -1
            undecided = places == {EITHER} if inputs else in_backward or not self._caller_sees_it()
            place = EITHER if undecided else HOST
        copies = self.torch_launches["copy between devices"]
        result = func(*args, **(kwargs or {}))
        if name == "index" and place == GPU and place_of(args[0]) in (HOST, PINNED):
            # A repair may yet fetch the indices, further down in the dispatcher.
            if self.torch_launches["copy between devices"] == copies:
                raise RuntimeError("indices should be on the cpu, as the indexed tensor is")
            place = HOST
        outputs = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
        if not func.is_view:
            for output in outputs:
                if not func._schema.is_mutable or place_of(output) == EITHER:
                    _mark(output, place)
            if place == GPU and not self._forced:
                self._count(name, outputs)
        return result
