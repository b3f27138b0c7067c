"""Tells which of torch's tracers is running, and refuses those that cannot see a native call."""

from __future__ import annotations

from typing import Any, Callable, Sequence, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..errors import TracingError

HAS_TORCH_LIBRARY = hasattr(torch.library, "register_fake") if hasattr(torch, "library") else False
# Under torch.compile, torch.export and torch.onnx.export, where a size may be a symbol.
is_compiling: Callable[[], bool] = (
    torch.compiler.is_compiling if HAS_TORCH_LIBRARY else lambda: False
)

_USUAL_TYPES = frozenset(
    {Tensor, torch.nn.Parameter, type(None), bool, int, float, str, list, tuple}
)
_count_dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", lambda: 0)
_jit_tracing_state = torch._C._get_tracing_state
_interpreters = getattr(getattr(torch._C, "_functorch", None), "get_interpreter_stack", list)
Function = TypeVar("Function")


def has_tensor_subclass(values: Sequence[object]) -> bool:
    """Tracers pass tensors of their own classes, which have no memory for a kernel to read."""
    if _USUAL_TYPES.issuperset(map(type, values)):
        return False
    return any(type(each) not in _USUAL_TYPES and isinstance(each, Tensor) for each in values)


def _transforms() -> list[str]:
    """Those of torch.func that are running. Under them, even a new tensor has no memory."""
    return [each.key().name for each in _interpreters() or ()]


def is_functionalizing() -> bool:
    return HAS_TORCH_LIBRARY and not is_compiling() and set(_transforms()) == {"Functionalize"}


def sees_only_ops() -> bool:
    """Whether a native call must go through a registered op, since tensors have no memory."""
    return is_compiling() or is_functionalizing()


def is_plain(tensor: Tensor) -> bool:
    """Whether it should have memory of its own."""
    return type(tensor) in _USUAL_TYPES and not is_compiling() and not _interpreters()


def refuse_tangents(values: Sequence[object]) -> None:
    if forward_ad._current_level < 0:
        return
    for value in values:
        if isinstance(value, Tensor) and forward_ad.unpack_dual(value)[1] is not None:
            raise TracingError(
                "mmvoxel's ops have no forward-mode derivative, and would drop this dual tensor's "
                "tangent; use torch.autograd.functional.jvp, which works by backward passes"
            )


def is_exporting_onnx() -> bool:
    return is_compiling() and torch.onnx.is_in_onnx_export()


def refusal(tracer: str) -> TracingError:
    return TracingError(
        f"{tracer} cannot trace mmvoxel's ops: it would record their empty outputs, and not the "
        "kernels that fill them. On torch 2.9 or later, use torch.export.export, "
        "torch.onnx.export with dynamo=True, or `mmvoxel export`; they take "
        "checkpoints from any torch."
    )


def _dispatch_modes() -> list[Any]:
    return [torch._C._get_dispatch_stack_at(at) for at in range(_count_dispatch_modes())]


def refuse_tracers() -> None:
    """Call it before a kernel runs on real memory."""
    if _jit_tracing_state():
        raise refusal("torch.jit.trace, which torch.onnx.export also uses with dynamo=False,")
    if _interpreters():
        raise TracingError(
            f"mmvoxel's ops cannot run under torch.func's {' and '.join(_transforms()).lower()}. "
            "Use torch.autograd.grad or torch.autograd.functional for derivatives, and a loop or "
            "one batch in place of vmap."
        )
    if _count_dispatch_modes():
        for name in (type(mode).__name__ for mode in _dispatch_modes()):
            if name in ("ProxyTorchDispatchMode", "FakeTensorMode"):
                raise refusal("make_fx" if name.startswith("Proxy") else "This torch's fake mode")


def flop_registries() -> list[dict[Any, Any]]:
    """The formulas of each FlopCounterMode that is counting.

    An op adds its own to these when it is called. Registering it for good would import triton.
    """
    if not (HAS_TORCH_LIBRARY and _count_dispatch_modes()):
        return []
    counters = (getattr(mode, "counter", mode) for mode in _dispatch_modes())
    return [each.flop_registry for each in counters if hasattr(each, "flop_registry")]


def constant_when_compiled(function: Function) -> Function:
    """torch.compiler.assume_constant_result, without the second that importing dynamo takes."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def as_constant(setting: float) -> float:
    """With `dynamic=True`, dynamo makes a symbol of every float. This fixes its value again."""
    if not is_compiling():
        return float(setting)
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(float(setting))


def is_known(condition: bool) -> bool:
    """Whether a condition on sizes holds whatever the data. It adds no guard to a graph."""
    if not is_compiling():
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def is_same_size(first: int, second: int) -> bool:
    """Where only the data can tell, it says yes, and the graph checks that as it runs."""
    if is_known(first != second):
        return False
    if is_compiling():
        torch._check(first == second)
    return True


def check_in_graph(condition: Tensor, message: str) -> None:
    """Makes the graph fail with `message` unless all of a bool tensor is true."""
    torch._assert_async(condition.all(), message)
