"""torch.export, torch.compile and FlopCounterMode."""

import copy
import io

import pytest
import torch

import mmvoxel
from graph_cases import IN_GRAPHS, assert_same_outputs, make_cloud, small_branch
from map_models import tiny_model
from mmvoxel import sparse
from mmvoxel._native import tracing
from support import assert_close, trained_looking

pytestmark = [
    pytest.mark.any_stack,
    pytest.mark.skipif(not tracing.HAS_TORCH_LIBRARY, reason="needs torch 2.4"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


def exported(module, *example):
    example = example or (make_cloud(100),)
    rows = torch.export.Dim("points")
    return torch.export.export(module, example, dynamic_shapes=[{0: rows}] * len(example))


@pytest.mark.parametrize("name", IN_GRAPHS)
def test_an_exported_program_takes_any_number_of_points(name):
    module = IN_GRAPHS[name]().eval()
    program = exported(module).module()
    for rows in (900, 1, 0):
        assert_same_outputs(program(make_cloud(rows, 1)), module(make_cloud(rows, 1)))


def test_a_map_model_exports_and_is_saved():
    module, file = mmvoxel.MapInference(trained_looking(tiny_model()), 0.5), io.BytesIO()
    torch.export.save(exported(module), file)
    program = torch.export.load(io.BytesIO(file.getvalue())).module()
    for rows in (900, 0):
        assert_same_outputs(program(make_cloud(rows, 1)), module(make_cloud(rows, 1)))
    with pytest.raises(TypeError, match=r"use MapInference\(model\)"):
        module.model([make_cloud(5)])


def test_a_program_still_refuses_bad_cells():
    class Middle(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = small_branch().backbone

        def forward(self, features, coors):
            return self.encoder(features, coors, coors[-1, 0] + 1)

    coors = torch.tensor([[0, 1, 2, 3], [0, 1, 2, 4], [1, 1, 2, 4]])
    middle, features = Middle(), torch.rand(3, 5)
    program = exported(middle, features, coors).module()
    assert_same_outputs(program(features[:2], coors[:2]), middle(features[:2], coors[:2]))
    for wrong, cause in [(coors[[0, 0, 2]], "more than once"), (coors * 20, "outside a batch")]:
        with pytest.raises(ValueError, match=cause):
            program(features, wrong)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("training, backend", [(True, "inductor"), (False, "aot_eager")])
@pytest.mark.slow
def test_the_branch_compiles_as_one_graph_with_its_backward_pass(device, training, backend):
    eager = small_branch(max_num_points=3, max_voxels=200).train(training).to(device)
    branch = copy.deepcopy(eager)
    compiled = torch.compile(branch, fullgraph=True, dynamic=True, backend=backend)
    outside = make_cloud(7) + 100  # no voxel, so the norms must keep their statistics
    for clouds in [
        (make_cloud(300), make_cloud(90)),
        (make_cloud(700, 1), outside),
        (outside, outside[:5]),
    ]:
        clouds, results = [each.to(device).clone().requires_grad_() for each in clouds], []
        for call, owner in ((compiled, branch), (eager, eager)):
            bev = call(clouds)
            gradients = torch.autograd.grad(bev.sin().sum(), [*clouds, *owner.parameters()])
            results.append([bev, *gradients, *owner.buffers()])
        for found, expected in zip(*results):
            assert_close(found, expected, 1e-3)


def test_flops_count_the_taps_that_find_an_input():
    from torch.utils.flop_counter import FlopCounterMode

    indices = torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 5]])  # 3 centres and 2 neighbours
    x = sparse.SparseConvTensor(torch.ones(3, 4, requires_grad=True), indices, [8, 8, 8], 1)
    with FlopCounterMode(display=False) as counter:
        output = sparse.SubMConv3d(4, 16, 3)(x).features
        assert counter.get_total_flops() == 2 * 5 * 4 * 16
        output.sum().backward()
    assert counter.get_total_flops() == 3 * 2 * 5 * 4 * 16

    branch, totals = small_branch(), []
    for with_gradients in (True, False):  # the second would take the encoder's fast path
        with torch.set_grad_enabled(with_gradients), FlopCounterMode(display=False) as counter:
            branch([make_cloud(100)])
        totals.append(counter.get_total_flops())
    assert totals[0] == totals[1] > 0
