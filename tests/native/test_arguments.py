"""What the launcher says of a call that does not fit the header. Each op's record has the rest."""

import pytest
import torch

from mmvoxel import ops
from mmvoxel._native.launch import Call
from support import assert_same

CPU = torch.device("cpu")
VALUES, INDEX = torch.ones(4, 2), torch.zeros(3, 1).int()


@pytest.mark.parametrize(
    "given, message",
    [
        (dict(inptu=VALUES), "mmv_gather_rows_args has no field 'inptu'"),
        (dict(input=None), "input is None, but it must be a dense tensor"),
        (dict(input=INDEX, index=VALUES), "input has dtype torch.int32"),
        (dict(input=VALUES, counts=INDEX[:, 0]), r"counts has shape \(3,\), but it must be \(4\)"),
        (dict(input=VALUES.half(), weights=VALUES.half()), "weights .* must be torch.float32"),
        (dict(input=VALUES, rows=5), "rows is 5, but the tensors give 4"),
    ],
)
def test_the_field_is_named(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Call("gather_rows", CPU, **given)


def test_an_output_is_never_a_copy():
    call = Call("gather_rows", CPU, input=VALUES, index=INDEX)
    with pytest.raises(ValueError, match="output, so it must be plain and contiguous"):
        call.output("output", into=torch.empty(2, 3).t())


def test_a_cpu_tensor_cannot_reach_a_cuda_kernel(gpu):
    with pytest.raises(ValueError, match="index is on cpu, but the op runs on cuda:0"):
        Call("gather_rows", torch.device("cuda", 0), input=VALUES.cuda(), index=INDEX)


@pytest.mark.skipif(not hasattr(torch, "_efficientzerotensor"), reason="needs torch 1.11")
def test_a_zero_gradient_with_no_memory_counts_as_zeros():
    values = VALUES.clone().requires_grad_()
    ops.spdevoxelize(values, INDEX, torch.ones(3, 1)).sgn().sum().backward()
    assert_same(values.grad, torch.zeros(4, 2))
