"""The layers, with the tensors that autograd and torch.func make of their own accord."""

import pytest
import torch
from torch.autograd import forward_ad

from graph_cases import EVERYTHING, make_cloud
from mmvoxel import sparse
from mmvoxel.errors import TracingError
from odd_tensors import in_child
from op_case import needs_library
from sparse_cases import random_input
from support import assert_close


def _gradients_are_a_linear_layers():
    conv, linear = sparse.SubMConv3d(5, 4, 1), torch.nn.Linear(5, 4)
    linear.load_state_dict({"weight": conv.weight.view(5, 4).t(), "bias": conv.bias})
    x, found = random_input(conv), []
    for output in (conv(x).features, linear(x.features)):
        (flat,) = torch.autograd.grad(output.sgn().sum(), x.features, retain_graph=True)
        (slope,) = torch.autograd.grad(output.abs().square().sum(), x.features, create_graph=True)
        found.append([flat + 0, *torch.autograd.grad(slope.square().sum(), x.features)])
    for ours, right in zip(*found):
        assert_close(ours, right)


@needs_library
def test_a_sign_and_a_gradient_penalty(tmp_path):
    in_child(tmp_path, _gradients_are_a_linear_layers)


def _functionalize_everything():
    for name, make in EVERYTHING.items():
        print(name, flush=True)
        module, points, found = make(), make_cloud(40).requires_grad_(), []
        for function in (torch.func.functionalize(module), module):
            outputs = torch.utils._pytree.tree_leaves(function(points))
            loss = sum(x.square().sum() for x in outputs if x.requires_grad)
            found.append([*outputs, *(torch.autograd.grad(loss, points) if loss else ())])
        for ours, right in zip(*found):
            assert_close(ours, right)


@needs_library
def test_functionalize_changes_no_result_or_gradient(tmp_path):
    in_child(tmp_path, _functionalize_everything)


@needs_library
@pytest.mark.parametrize("name", ["SECOND", "Voxelization"])
def test_other_transforms_and_forward_mode_are_refused(name):
    module, points = EVERYTHING[name]().requires_grad_(False), make_cloud(40)
    with torch.no_grad(), pytest.raises(TracingError, match=r"torch\.func's vmap"):
        torch.func.vmap(module)(points[None])
    with torch.no_grad(), forward_ad.dual_level(), pytest.raises(TracingError, match="tangent"):
        module(forward_ad.make_dual(points, points))


@needs_library
@pytest.mark.slow
def test_a_compiled_graph_fails_if_indices_are_edited_between_layers():
    conv = sparse.SubMConv3d(5, 5, 3, indice_key="key")

    def net(features, indices):
        x = conv(sparse.SparseConvTensor(features, indices.clone(), [9, 20, 9], 2))
        x.indices[0, 2] += 1
        return conv(x).features

    x = random_input(conv)
    with pytest.raises(RuntimeError, match="indices were edited"):
        torch.compile(net, backend="aot_eager", fullgraph=True)(x.features, x.indices)
