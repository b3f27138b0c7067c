import contextlib
import functools

import pytest
import torch

from support import functions_of


def _call_on(device, function, *arguments, **options):
    moved = [x.detach().to(device) if torch.is_tensor(x) else x for x in arguments]
    result = function(*moved, **options)
    for given, copy in zip(arguments, moved):
        if torch.is_tensor(given):
            given.data.copy_(copy.cpu())
    if isinstance(result, (list, tuple)):
        return [each.cpu() for each in result]
    return result.cpu() if torch.is_tensor(result) else result


@pytest.fixture
def stand_ins(real_device):
    """`functions_of`, run on each device. Arguments, results and references stay on the CPU."""
    if real_device == "cpu":
        return functions_of

    def on_the_gpu(*extension):
        functions = functions_of(*extension).items()
        return {name: functools.partial(_call_on, real_device, x) for name, x in functions}

    return on_the_gpu


@pytest.fixture
def mmcv_ext(stand_ins):
    return stand_ins("_ext")


@pytest.fixture
def refused(request, real_device):
    """Like `pytest.raises`. On a GPU the kernel finds the fault, and names it as `on_gpu`."""

    @contextlib.contextmanager
    def expecting(error, match, on_gpu):
        if real_device == "cpu":
            with pytest.raises(error, match=match):
                yield
        elif "fake_gpu" not in request.fixturenames:
            pytest.skip("a failed assertion would end this process's use of the GPU")
        else:
            yield
            assert on_gpu in request.getfixturevalue("device_fault")()

    return expecting
