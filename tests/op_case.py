"""An op's case record, and the checks that every record gets. It stands with the op's own tests."""

import functools
import runpy

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from mmvoxel._native import operator
from odd_tensors import in_child, try_every_kind
from support import DTYPES, ROOT, as_array, assert_same, largest_finite

needs_library = pytest.mark.skipif(not operator.HAS_TORCH_LIBRARY, reason="needs torch 2.4")


def _each_tensor(change, arguments):
    return [
        change(x)
        if isinstance(x, torch.Tensor)
        else _each_tensor(change, x)
        if isinstance(x, list)
        else x
        for x in arguments
    ]


def _tensors_in(arguments):
    found = []
    _each_tensor(found.append, arguments)
    return found


def _with_tensors(arguments, tensors):
    remaining = iter(tensors)
    return _each_tensor(lambda _: next(remaining), arguments)


def _moved(arguments, device):
    return _each_tensor(lambda x: x.detach().to(device).requires_grad_(x.requires_grad), arguments)


def _as_list(outputs):
    return [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)


def _try_odd_tensors(name):
    (case,) = (each for each in every_case() if type(each).__name__ == name)
    arguments = case.calls(9)[0]
    expected = _as_list(case.reference(*_each_tensor(torch.Tensor.detach, arguments)))

    def function(*tensors):
        found = case.call(*_with_tensors(arguments, tensors))
        found = _as_list(found)[: len(expected)]
        return [None if right is None else x for x, right in zip(found, expected)]

    try_every_kind(function, _tensors_in(arguments), lambda found: case.check(found, arguments))


class KernelCase:
    """For a kernel that only the stand-ins call. It needs `arguments`, `reference` and `call`."""

    op = None
    dtypes = DTYPES
    runs_on_cuda = True

    def arguments(self, rows, dtype):
        """Yields the op's arguments for a few calls. Those that get a gradient require one."""
        raise NotImplementedError

    def reference(self, *arguments):
        """The op's first outputs, by plain loops. None stands for one that is not defined."""
        raise NotImplementedError

    def calls(self, rows, dtype=torch.float32):
        torch.manual_seed(rows)
        return [list(each) for each in self.arguments(rows, dtype)]

    def check(self, found, arguments):
        expected = self.reference(*_each_tensor(torch.Tensor.detach, arguments))
        found, expected = _as_list(found), _as_list(expected)
        assert len(found) >= len(expected) > 0
        for ours, right in zip(found, expected):
            if right is not None and right.is_floating_point():
                assert (ours.shape, ours.dtype) == (right.shape, right.dtype)
                allowed = 8 * torch.finfo(right.dtype).eps * max(largest_finite(right), 1)
                np.testing.assert_allclose(as_array(ours), as_array(right), 0, allowed)
            elif right is not None:
                assert_same(ours, right)

    def test_every_backend_gives_the_reference(self, device):
        if device == "cuda" and not self.runs_on_cuda:
            with pytest.raises(RuntimeError, match="runs only on the CPU"):
                self.call(*_moved(self.calls(1)[0], device))
            return
        for dtype in self.dtypes:
            for arguments in (each for rows in (0, 1, 45) for each in self.calls(rows, dtype)):
                self.check(self.call(*_moved(arguments, device)), arguments)


class OpCase(KernelCase):
    """Subclass it as TestNAME in tests/ops/, with `op`, `arguments` and `reference`."""

    op = None  # its name in torch.ops.mmvoxel
    gradient_noise = 0  # from run to run, where a GPU adds with atomics

    def call(self, *arguments):
        return operator.OPS[self.op].call(*arguments)

    def test_first_and_second_derivatives(self, device):
        for arguments in self.calls(9, torch.float64):
            arguments = _moved(arguments, device)
            tensors = _tensors_in(arguments)
            assert any(x.requires_grad for x in tensors) <= operator.OPS[self.op].has_gradient

            def first_output(*tensors, arguments=arguments):
                found = self.call(*_with_tensors(arguments, tensors))
                return found if isinstance(found, torch.Tensor) else found[0]

            if any(x.requires_grad for x in tensors):
                assert gradcheck(
                    first_output, tensors, fast_mode=True, nondet_tol=self.gradient_noise
                )
                assert gradgradcheck(first_output, tensors, fast_mode=True)

    def test_an_odd_tensor_is_read_rightly_or_refused(self, tmp_path):
        in_child(tmp_path, _try_odd_tensors, type(self).__name__)

    @pytest.mark.skipif(
        not hasattr(getattr(torch, "Tag", 0), "cudagraph_unsafe"), reason="needs torch 2.8"
    )
    def test_it_is_kept_out_of_cuda_graphs_if_it_waits(self, fake_gpu):
        calls = [_moved(arguments, "cuda") for arguments in self.calls(9)]
        fake_gpu.reset()
        for arguments in calls:
            self.call(*arguments)
        tags = getattr(torch.ops.mmvoxel, self.op).default.tags
        assert (torch.Tag.cudagraph_unsafe in tags) == (fake_gpu.waits > 0)

    @needs_library
    def test_opcheck(self, real_device, garbage_buffers):
        for arguments in self.calls(9):
            registered = getattr(torch.ops.mmvoxel, self.op)
            outcomes = torch.library.opcheck(registered, tuple(_moved(arguments, real_device)))
            assert set(outcomes.values()) == {"SUCCESS"}

    @needs_library
    def test_an_exported_program_and_the_onnx_form_take_other_sizes(self):
        example, case = self.calls(23)[0], self

        class Calling(torch.nn.Module):
            def forward(self, tensors):
                return case.call(*_with_tensors(example, tensors))

        given = [each.detach().clone() for each in _tensors_in(example)]
        shapes = [[{0: torch.export.Dim.AUTO}] * len(given)]
        program = torch.export.export(Calling(), (given,), dynamic_shapes=shapes).module()
        other = _tensors_in(self.calls(45)[0])
        self.check(program(other), _with_tensors(example, other))
        onnx_form = operator.OPS[self.op].onnx_form
        for arguments in (x for rows in (0, 45) for x in self.calls(rows)) if onnx_form else ():
            self.check(onnx_form(*arguments), arguments)


@functools.lru_cache(maxsize=None)
def every_case():
    modules = (runpy.run_path(str(path)) for path in sorted(ROOT.glob("tests/ops/test_*.py")))
    classes = (each for module in modules for each in module.values() if isinstance(each, type))
    return [
        each()
        for each in classes
        if issubclass(each, KernelCase) and each.__name__.startswith("Test")
    ]


def floats(dtype, *shape, gradient=True):
    return torch.randn(shape).to(dtype).requires_grad_(gradient)


def indices(low, high, *shape):
    return torch.randint(low, max(high, low + 1), shape, dtype=torch.int32)


def check_passes(forward, backward, *inputs):
    """gradcheck, for an extension's pair of functions. `backward` also gets the gradient, first."""

    class Both(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            ctx.save_for_backward(*tensors)
            return forward(*tensors)

        @staticmethod
        def backward(ctx, gradient):
            return backward(gradient.contiguous(), *ctx.saved_tensors)

    assert gradcheck(
        Both.apply, inputs, fast_mode=True, nondet_tol=1e-12, check_undefined_grad=False
    )
