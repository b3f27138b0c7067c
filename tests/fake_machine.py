"""A machine with one fake GPU, which every library but torch sees. It serves a whole program.

`python tests/fake_machine.py ARGUMENTS` is `mmvoxel ARGUMENTS` on that machine.
"""

import contextlib
import functools
import os

import pytest
import torch
from torch.nn import functional as F
from torch.nn.parallel import DataParallel, DistributedDataParallel, _functions

import fake_gpu
import native_builds
from mmvoxel._native import loader

_TORCH = os.path.dirname(torch.__file__) + os.sep


class Stream:
    cuda_stream = 0

    def __init__(self, device=0):
        assert device in (0, fake_gpu.CUDA), f"there is no GPU {device}"

    def wait_stream(self, other):
        assert isinstance(other, Stream)


class FakeMachine(fake_gpu.FakeGpu):
    def __init__(self, host_library, monkeypatch):
        super().__init__(host_library, monkeypatch)
        self._patch_cuda(monkeypatch)
        self._patch_parallel(monkeypatch)

    def _caller_sees_it(self):
        return not fake_gpu._caller().f_code.co_filename.startswith(_TORCH)

    def _beside_its_input(self, function):
        """For a function that makes a new tensor in C++, which would pass for the caller's own."""

        def call(tensor, *given, **named):
            place = fake_gpu.place_of(tensor)
            with self.making(place):
                return fake_gpu._mark(function(tensor, *given, **named), place)

        return call

    def _patch_cuda(self, monkeypatch):
        def autocast_init(context, enabled=True, dtype=torch.float16, cache_enabled=True):
            autocast.__mro__[1].__init__(context, "cpu", dtype, enabled, cache_enabled)

        def softmax(tensor, dim, dtype=None, real=torch.Tensor.softmax):
            is_widened = torch.is_autocast_enabled("cpu")  # as CUDA's autocast has it
            return real(tensor, dim, dtype=dtype or (torch.float32 if is_widened else None))

        def on_stream(stream):
            assert stream is None or isinstance(stream, Stream)
            return contextlib.nullcontext()

        answers = dict(
            is_available=self._caller_sees_it,
            device_count=lambda: int(self._caller_sees_it()),
            current_device=lambda: 0,
            set_device=Stream,
            Stream=Stream,
            current_stream=Stream,
            stream=on_stream,
            synchronize=lambda device=None: None,
            get_rng_state=lambda device=0: torch.get_rng_state(),
            set_rng_state=lambda state, device=0: torch.set_rng_state(state),
            get_device_name=lambda device=0: "fake",
            max_memory_allocated=lambda device=None: self.largest_buffer,
        )
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        in_use = dict(_initialized=property(lambda _: self._caller_sees_it()))
        monkeypatch.setattr(torch.cuda, "__class__", type("Cuda", (type(torch.cuda),), in_use))
        autocast = torch.cuda.amp.autocast
        monkeypatch.setattr(autocast, "__init__", autocast_init)
        monkeypatch.setattr(torch.Tensor, "softmax", softmax)
        scaler = functools.partial(torch.amp.GradScaler, "cpu")
        monkeypatch.setattr(torch.cuda.amp, "GradScaler", scaler)
        monkeypatch.setattr(torch.cuda.device, "__init__", lambda x, _: vars(x).update(idx=-1))
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
        monkeypatch.setattr(torch.nn.Module, "cuda", lambda module, device=0: module.to("cuda"))
        for owner, name in ((F, "one_hot"), (torch.Tensor, "new")):
            monkeypatch.setattr(owner, name, self._beside_its_input(getattr(owner, name)))
        # TorchScript cannot compile the fake's functions.
        monkeypatch.setattr(torch.jit, "script", lambda function, *_, **options: function)
        # torch's would refuse the CPU, and on one process it is the plain one.
        plain_norm = torch.nn.modules.batchnorm._BatchNorm.forward
        monkeypatch.setattr(torch.nn.SyncBatchNorm, "forward", plain_norm)

    def _patch_parallel(self, monkeypatch):
        """torch sets each wrapper up for the CPU, and then takes the steps that a GPU takes."""

        def naming_the_gpu(init):
            def build(wrapper, module, device_ids=None, **options):
                init(wrapper, module.cuda(), **options)
                vars(wrapper).update(device_ids=[0], src_device_obj=AnyDevice())

            return build

        for wrapper in (DataParallel, DistributedDataParallel):
            monkeypatch.setattr(wrapper, "__init__", naming_the_gpu(wrapper.__init__))
        monkeypatch.setattr(DistributedDataParallel, "_passing_sync_batchnorm_handle", lambda *_: 0)
        monkeypatch.setattr(_functions.Scatter, "apply", lambda *given: (given[-1].cuda(),))
        reducer = torch.distributed.Reducer  # mmcv calls this itself, and it allocates in C++
        rebuild = self.making(fake_gpu.GPU)(reducer._rebuild_buckets)
        monkeypatch.setattr(reducer, "_rebuild_buckets", rebuild)
        start = torch.distributed.init_process_group
        by_gloo = lambda backend=None, **options: start("gloo", **options)  # noqa: E731
        monkeypatch.setattr(torch.distributed, "init_process_group", by_gloo)


class AnyDevice:
    """torch finds a weight on the CPU, where mmcv finds it on the GPU."""

    def __ne__(self, device):
        return False


def fake_machine():
    """It lasts as long as the process."""
    library = loader.open_library(native_builds.shuffled_library())
    return FakeMachine(library, pytest.MonkeyPatch()).__enter__()


if __name__ == "__main__":
    from mmvoxel.cli.main import main

    fake_machine()
    main()
