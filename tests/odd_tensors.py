"""The kinds of tensor that torch can hand an op, and a trial of a function with each of them."""

import contextlib
import faulthandler
import traceback
import warnings

import torch
from torch.autograd import forward_ad

from mmvoxel._native.tracing import HAS_TORCH_LIBRARY
from mmvoxel.errors import TracingError
from support import FRESH, assert_close


def _freed(tensor):
    view = torch.cat([tensor, tensor])[len(tensor) :]  # its address is then not even 0
    (view.untyped_storage() if hasattr(view, "untyped_storage") else view.storage()).resize_(0)
    return view


class _Subclass(torch.Tensor):
    pass


def _wrapped(tensor):
    from torch.testing._internal.two_tensor import TwoTensor

    return TwoTensor(tensor, tensor.clone())


def _negated(tensor):
    return tensor if tensor.dtype == torch.bool else torch._neg_view(-tensor)


def _zero(tensor):
    if not tensor.is_floating_point():  # autograd makes no others
        return tensor
    return torch._efficientzerotensor(tensor.shape, dtype=tensor.dtype)


# These must give what a plain tensor of their values gives.
UNUSUAL = {
    "strided": lambda x: torch.stack([x, x], -1)[..., 0],
    "offset": lambda x: torch.cat([x.flatten()[:1], x.flatten()])[1:].view(x.shape),
    "expanded": lambda x: x[:1].expand(x.shape) if x.is_floating_point() else x,
    "subclass": lambda x: x.as_subclass(_Subclass),
}
# These must be refused wherever a kernel would read them.
WRONG = {
    "dtype": lambda x: x.int() if x.is_floating_point() else x.long(),
    "rank": lambda x: x[None],
    "device": lambda x: torch.empty(x.shape, dtype=x.dtype, device="meta"),
    "layout": lambda x: x.to_sparse(),
    "freed": _freed,
}
if HAS_TORCH_LIBRARY:
    UNUSUAL.update(negated=_negated, zero=_zero, wrapped=_wrapped)
REFUSALS = (TypeError, ValueError, TracingError)


def _plain(tensor):
    if getattr(tensor, "_is_zerotensor", bool)():
        return torch.zeros(tensor.shape, dtype=tensor.dtype)
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(
        getattr(tensor, "a", tensor).detach()
    )


def _derivatives(function, inputs, changed=None, change=None):
    """The outputs, and two orders of gradients. Of all the tensors that these three passes are
    given, the one numbered `changed` goes through `change`. Also returns how many there are."""
    random, given = torch.Generator().manual_seed(0), []

    def give(tensor, has_gradient):
        tensor = change(tensor.detach()) if len(given) == changed else tensor.detach()
        given.append(tensor.requires_grad_(has_gradient and tensor.is_floating_point()))
        return tensor

    def backward(outputs, leaves):
        outputs = [x for x in outputs if x is not None and x.requires_grad]
        seeds = [give(torch.randn(x.shape, generator=random).to(x.dtype), True) for x in outputs]
        wanted = [x for x in leaves if x.requires_grad]
        options = dict(create_graph=True, allow_unused=True)
        return outputs and list(torch.autograd.grad(outputs, wanted, seeds, **options))

    outputs = function(*(give(x, x.requires_grad) for x in inputs))
    first = backward(outputs, given[:])
    return [*outputs, *first, *backward(first, given[:])], len(given)


def _assert_equal(found, expected):
    assert len(found) == len(expected)
    for ours, right in zip(found, expected):
        if ours is None or right is None:
            assert all(x is None or not _plain(x).any() for x in (ours, right))
        else:
            assert_close(_plain(ours), _plain(right))


def _try_tensors(function, inputs, check):
    expected, count = _derivatives(function, inputs)
    check(expected)
    for kind, change in UNUSUAL.items():
        for at in range(count):
            print(kind, "as tensor", at, flush=True)
            plain = _derivatives(function, inputs, at, lambda x, change=change: _plain(change(x)))
            _assert_equal(_derivatives(function, inputs, at, change)[0], plain[0])
        if hasattr(torch.autograd, "graph") and kind not in ("expanded", "zero", "wrapped"):
            print(kind, "from a saved-tensor hook", flush=True)
            with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, change):
                _assert_equal(_derivatives(function, inputs)[0], expected)
    for kind, change in WRONG.items():
        refused = 0
        # torch checks a gradient's kind, but not its storage, and runs the last pass's first step.
        for at in range(min(len(inputs) + (kind == "freed"), count)):
            print(kind, "as tensor", at, flush=True)
            try:
                found, _ = _derivatives(function, inputs, at, change)
            except REFUSALS:
                refused += 1
            else:
                _assert_equal(found[:1], expected[:1])
        # An op of indices alone may take both their widths.
        assert refused or (kind == "dtype" and not any(map(torch.is_floating_point, inputs)))


def _try_transforms(function, inputs):
    """Forward mode and torch.func must be refused, unless there is no derivative to lose."""
    inputs, has_gradient = [x.detach() for x in inputs], [x.requires_grad for x in inputs]
    expected = function(*inputs)
    for at, tensor in enumerate(inputs):

        def of_one(x, at=at):
            return function(*inputs[:at], x, *inputs[at + 1 :])

        def dual(x, of_one=of_one):
            with forward_ad.dual_level(), torch.no_grad():
                return of_one(forward_ad.make_dual(x, torch.ones_like(x)))

        trials = {"dual": dual} if has_gradient[at] else {}
        if HAS_TORCH_LIBRARY:
            print("functionalize of tensor", at, flush=True)
            _assert_equal(torch.func.functionalize(of_one)(tensor), expected)
            trials["vmap"] = lambda x, of_one=of_one: torch.func.vmap(of_one)(x[None])
        if HAS_TORCH_LIBRARY and has_gradient[at]:
            trials["vjp"] = lambda x, of_one=of_one: torch.func.vjp(of_one, x)
            trials["jvp"] = lambda x, of_one=of_one: torch.func.jvp(of_one, (x,), (x,))
        for name, trial in trials.items():
            print(name, "of tensor", at, flush=True)
            with contextlib.suppress(TracingError):
                trial(tensor)
                raise AssertionError("it was not refused")


def try_every_kind(function, inputs, check):
    """`function` gives a list of tensors, and `check(outputs)` holds them to a reference."""
    warnings.simplefilter("ignore")
    _try_tensors(function, inputs, check)
    _try_transforms(function, inputs)


def _logged(log, function, *arguments):
    with open(log, "w") as file, contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
        faulthandler.enable(file)
        try:
            function(*arguments)
        except BaseException:
            traceback.print_exc()
            raise


def in_child(folder, function, *arguments):
    """Calls it in a process that may crash, and then shows what that printed last."""
    child = FRESH.Process(target=_logged, args=(folder / "log", function, *arguments))
    child.start()
    child.join(300)
    child.kill()
    assert child.exitcode == 0, (folder / "log").read_text()[-3000:]
